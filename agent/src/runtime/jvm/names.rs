//! From the note on a frame to the methods that it runs. What has been read is remembered by what
//! the JVM never uses again, so it needs no second look.

use std::sync::Arc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use rootward_ebpf::runtime::jvm::MethodIdentity;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::runtime::jvm::note::{Place, Subject};

use super::library::Library;
use super::methods::MethodReader;
use super::scopes::ScopeReader;
use super::structs::Structs;
use super::stubs::Stubs;
use super::unloading::Unloading;
use crate::limits::runtimes::MAX_JVM_NAME_BYTES;
use crate::runtime::{ByAddress, Function, RuntimeFrame};
use crate::unwind::{JvmStack, LiveJvm};

/// What an entry of a table takes, with the room that the table keeps free.
const ENTRY_BYTES: usize = 64;
/// Stubs that only pass a call on.
const ADAPTERS: [&str; 3] = ["call_stub", "I2C/C2I adapters", "MethodHandles adapters"];

pub struct Names {
    pub layout: Arc<Layout>,
    library: Arc<Library>,
    version: u64,
    method_reader: MethodReader,
    scope_reader: ScopeReader,
    stubs: Stubs,
    remembered: Remembered,
    /// What was read for the present sample.
    new_sites: Vec<(u32, u32)>,
    new_methods: Vec<(u64, u32)>,
    unloading: Unloading,
}

#[derive(Default)]
struct Remembered {
    /// By address and stamp.
    methods: HashMap<(u64, u32), ByAddress<Function>>,
    /// By compile id and offset.
    sites: HashMap<(u32, u32), Site>,
    stubs: HashMap<u64, Option<ByAddress<Function>>>,
    bytes: usize,
}

struct Site {
    frames: Box<[RuntimeFrame]>,
    is_call: bool,
    wrong_size: Option<u32>,
}

/// A frame as the walk has found it.
#[derive(Clone, Copy)]
pub struct Walked {
    pub subject: Subject,
    pub address: u64,
    /// The distance to its caller's, if there is one.
    pub size: Option<u64>,
    pub calls_java: bool,
}

pub enum NamingError {
    /// The process has exited, or freed what the note tells of.
    Gone,
    /// No Java method returns there, so the walk has gone astray.
    NoCall,
    /// The frame has been named, and the walk has gone astray from there.
    WrongCaller,
}

impl Names {
    /// None if a field is not published.
    pub fn new(
        structs: &Structs,
        version: u64,
        library: Arc<Library>,
        layout: Layout,
        unloading: Unloading,
    ) -> Option<Self> {
        Some(Self {
            layout: Arc::new(layout),
            library,
            version,
            method_reader: MethodReader::new(structs, version)?,
            scope_reader: ScopeReader::new(structs, version)?,
            stubs: Stubs::default(),
            remembered: Remembered::default(),
            new_sites: Vec::new(),
            new_methods: Vec::new(),
            unloading,
        })
    }

    pub fn remembered_bytes(&self) -> usize {
        self.remembered.bytes
    }

    pub fn forget(&mut self) {
        self.remembered = Remembered::default();
    }

    /// Ends a sample. False if its names may be those of classes that came later: an nmethod does not
    /// tell its methods' stamps, a note that the agent made tells only of the present, and an
    /// unloaded method keeps its stamp for a while after its texts have been freed.
    pub fn confirm(&mut self, stack: &JvmStack, vm: &mut LiveJvm) -> bool {
        let new_sites = std::mem::take(&mut self.new_sites);
        let new_methods = std::mem::take(&mut self.new_methods);
        let has_read = !new_sites.is_empty() || !new_methods.is_empty();
        let at_risk = stack.copied_at.filter(|_| stack.has_late_notes || has_read);
        if at_risk.is_some_and(|time| self.unloading.may_have_come_after(time, vm)) {
            new_sites.iter().for_each(|site| drop(self.remembered.sites.remove(site)));
            new_methods.iter().for_each(|method| drop(self.remembered.methods.remove(method)));
            return false;
        }
        true
    }

    /// Adds the frames at `address` to `frames`, the innermost first.
    pub fn add_frames(
        &mut self,
        Walked { subject, address, size, calls_java }: Walked,
        vm: &mut LiveJvm,
        frames: &mut Vec<RuntimeFrame>,
    ) -> Result<(), NamingError> {
        match subject {
            Subject::Interpreted { method, stamp, bci } => {
                let known = self.remembered.methods.get(&(method, stamp)).cloned();
                let function = known.or_else(|| self.method(method, Some(stamp), vm));
                frames.push(frame(function.ok_or(NamingError::Gone)?, bci.map(u32::from)));
            }
            Subject::Compiled { compile_id, offset, place } => {
                let site = self.site((compile_id, offset), (address, place), vm);
                let site = site.ok_or(NamingError::Gone)?;
                if calls_java && !site.is_call {
                    return Err(NamingError::NoCall);
                }
                frames.extend_from_slice(&site.frames);
                if site.wrong_size.is_some_and(|wrong| size == Some(wrong.into())) {
                    return Err(NamingError::WrongCaller);
                }
            }
            Subject::Stub { offset } => {
                let function = self.stub(address, offset, vm).ok_or(NamingError::Gone)?;
                frames.extend(function.map(|function| frame(function, None)));
            }
            Subject::Transition => {}
            Subject::Unknown => return Err(NamingError::Gone),
        }
        Ok(())
    }

    fn method(
        &mut self,
        address: u64,
        stamp: Option<u32>,
        vm: &mut LiveJvm,
    ) -> Option<ByAddress<Function>> {
        let mut method = MethodIdentity::zeroed();
        method.read(&self.layout, address, vm)?;
        let key = (address, stamp.unwrap_or(method.stamp as u32));
        stamp.is_none_or(|stamp| method.has_stamp(stamp.into())).then_some(())?;
        if let Some(known) = self.remembered.methods.get(&key) {
            return Some(known.clone());
        }
        // The limit on all JVMs is only applied between samples.
        (self.remembered.bytes <= MAX_JVM_NAME_BYTES).then_some(())?;
        let function =
            ByAddress(Arc::new(self.method_reader.function(&self.layout, &method, vm)?));
        self.remembered.bytes += function.bytes() + ENTRY_BYTES;
        self.remembered.methods.insert(key, function.clone());
        self.new_methods.push(key);
        Some(function)
    }

    fn site(
        &mut self,
        key @ (compile_id, offset): (u32, u32),
        (address, place): (u64, Place),
        vm: &mut LiveJvm,
    ) -> Option<&Site> {
        if !self.remembered.sites.contains_key(&key) {
            let nmethod = (address.wrapping_sub(offset.into()), compile_id);
            let scopes = self.scope_reader.read(&self.layout, nmethod, (address, place), vm)?;
            let frames = scopes.methods.into_iter();
            let frames =
                frames.map(|(method, bci)| Some(frame(self.method(method, None, vm)?, bci)));
            let frames = frames.collect::<Option<_>>()?;
            let site = Site { frames, is_call: scopes.is_call, wrong_size: scopes.wrong_size };
            self.remembered.bytes += size_of_val(&*site.frames) + ENTRY_BYTES;
            self.remembered.sites.insert(key, site);
            self.new_sites.push(key);
        }
        self.remembered.sites.get(&key)
    }

    /// The inner None is for an adapter.
    fn stub(
        &mut self,
        address: u64,
        offset: u32,
        vm: &mut LiveJvm,
    ) -> Option<Option<ByAddress<Function>>> {
        if let Some(known) = self.remembered.stubs.get(&address) {
            return Some(known.clone());
        }
        let (jvm, blob) =
            ((&*self.library, &*self.layout, self.version), address.wrapping_sub(offset.into()));
        let name = self.stubs.name(jvm, (blob, address), vm)?;
        let function = Function { name: name.into(), ..Function::default() };
        self.remembered.bytes += function.bytes() + ENTRY_BYTES;
        let function =
            (!ADAPTERS.contains(&&*function.name)).then(|| ByAddress(Arc::new(function)));
        Some(self.remembered.stubs.entry(address).or_insert(function).clone())
    }
}

fn frame(function: ByAddress<Function>, bci: Option<u32>) -> RuntimeFrame {
    RuntimeFrame { line: bci.map_or(0, |bci| function.line_at(bci)), function }
}
