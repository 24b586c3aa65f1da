//! Knows each running JVM, and gives its samples their Java frames.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use rootward_ebpf::record::{Header, Image};
use rootward_ebpf::runtime::jvm::note::Subject;

use super::budget::ReadBudget;
use super::layout;
use super::library::Library;
use super::names::{Names, NamingError, Walked};
use super::structs::Structs;
use super::unloading::Unloading;
use crate::limits::runtimes::{MAX_JVM_FRAMES, MAX_JVM_NAME_BYTES};
use crate::process::{Code, DataFiles, Mapping, Process};
use crate::runtime::build::{Role, Unsupported, layout_in};
use crate::runtime::chain::{Chain, Instance};
use crate::unwind::{Frame, JvmStack, LiveJvm, Memory, Truncation};

/// The interpreter's frames and code are not among what HotSpot publishes.
const VERSIONS: RangeInclusive<u64> = 8..=25;
/// A JVM that is not ready is looked at again after this part of the time that it has taken.
const RETRY_DIVISOR: u64 = 16;

#[derive(Default)]
pub struct Jvms {
    by_pid: HashMap<u32, (Image, State)>,
    budget: ReadBudget,
}

enum State {
    Starting { structs: Option<Structs>, since: u64, retry_at: u64 },
    Running(Box<Names>, Arc<DataFiles>),
    Unsupported,
}

impl Jvms {
    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.by_pid.retain(|&pid, _| keep(pid));
    }

    /// What the walk of a sample needs, once the JVM has started. An error comes only once.
    pub(in crate::runtime) fn stack(
        &mut self,
        (sample, process): (&Header, &Process),
        (instance, mapping): &(Instance, Mapping),
        memory: &mut dyn Memory,
    ) -> Result<Option<JvmStack>, Unsupported> {
        if self.by_pid.get(&sample.pid).is_none_or(|(image, _)| *image != sample.image) {
            if process.is_superseded || !process.mappings.iter().any(is_generated) {
                return Ok(None);
            }
            let state = State::Starting { structs: None, since: sample.time, retry_at: 0 };
            self.by_pid.insert(sample.pid, (sample.image, state));
        }
        let Some((_, state)) = self.by_pid.get_mut(&sample.pid) else { return Ok(None) };
        if let State::Starting { structs, since, retry_at } = state
            && *retry_at <= sample.time
            && let Some(binary) = mapping.module.binary().cloned()
        {
            *retry_at = sample.time + sample.time.saturating_sub(*since) / RETRY_DIVISOR;
            let exports = *layout_in(&instance.build.layout);
            let library = Arc::new(Library { binary, bias: instance.bias, exports });
            match self.budget.spend(memory, |vm| start(structs, (process, mapping), library, vm)) {
                Some(Ok(running)) => *state = running,
                Some(Err(unsupported)) => {
                    *state = State::Unsupported;
                    return Err(unsupported);
                }
                None => {}
            }
        }
        let State::Running(names, files) = state else { return Ok(None) };
        Ok(Some(JvmStack::new(names.layout.clone(), files.clone())))
    }

    /// None for a version that gets native frames only.
    pub(in crate::runtime) fn chain(
        &mut self,
        (process, instance): (&Process, &Instance),
        (frames, stack): (&mut [Frame], Option<JvmStack>),
        memory: &mut dyn Memory,
    ) -> Option<Chain> {
        let mut chain = Chain::on_stack(instance.clone());
        let (names, stack) = match (self.by_pid.get_mut(&process.pid), stack) {
            (Some((_, State::Unsupported)), _) => return None,
            (Some((_, State::Running(names, _))), Some(stack)) => (names, stack),
            _ => {
                let is_unnamed =
                    |frame: &Frame| process.mappings.find(frame.address).is_some_and(is_generated);
                chain.truncation =
                    frames.iter().any(is_unnamed).then_some(Truncation::RuntimeNotReady);
                return Some(chain);
            }
        };
        // An anchor must lie in its frame, and one that is being built or left may be empty.
        if let [leaf, caller, ..] = frames
            && leaf.sp == caller.sp
        {
            leaf.sp = leaf.sp.wrapping_sub(8);
        }
        let before = names.remembered_bytes();
        self.budget.spend(memory, |vm| add_frames(&mut chain, names, (frames, &stack), vm));
        if !names.confirm(&stack, &mut LiveJvm(memory)) {
            chain = Chain::on_stack(instance.clone());
            chain.truncation = Some(Truncation::RuntimeFramesLost);
        }
        if names.remembered_bytes() >> 16 != before >> 16 || before > MAX_JVM_NAME_BYTES {
            self.limit_memory();
        }
        Some(chain)
    }

    fn limit_memory(&mut self) {
        let running = self.by_pid.values_mut().filter_map(|(_, state)| match state {
            State::Running(names, _) => Some(names),
            _ => None,
        });
        let mut running: Vec<_> = running.collect();
        if running.iter().map(|names| names.remembered_bytes()).sum::<usize>() > MAX_JVM_NAME_BYTES
        {
            running.sort_by_key(|names| names.remembered_bytes());
            running.pop().into_iter().for_each(|largest| largest.forget());
        }
    }
}

fn is_generated(mapping: &Mapping) -> bool {
    matches!(mapping.module.code, Code::Generated)
}

/// None while the JVM is not ready.
fn start(
    structs: &mut Option<Structs>,
    (process, mapping): (&Process, &Mapping),
    library: Arc<Library>,
    vm: &mut LiveJvm,
) -> Option<Result<State, Unsupported>> {
    if structs.is_none() {
        *structs = Structs::read(&library, vm);
    }
    let structs = structs.as_ref()?;
    let version = structs.version(vm)?;
    let unsupported = || Unsupported(version.to_string());
    let fixed = layout::of_structures(structs, version).filter(|_| VERSIONS.contains(&version));
    let Some(fixed) = fixed else { return Some(Err(unsupported())) };
    let layout = layout::with_code(fixed, structs, &library, vm)?;
    let unloading = Unloading::new(structs, vm)?;
    let names = Names::new(structs, version, library, layout, unloading).ok_or_else(unsupported);
    let files = Arc::new(data_files(process, mapping, structs, vm));
    Some(names.map(|names| State::Running(Box::new(names), files)))
}

/// Its class archives, and the library's constants.
fn data_files(
    process: &Process,
    library: &Mapping,
    structs: &Structs,
    vm: &mut LiveJvm,
) -> DataFiles {
    let [base, top] = ["base", "top"].map(|end| {
        structs.static_word(&format!("MetaspaceObj::_shared_metaspace_{end}"), vm).unwrap_or(0)
    });
    DataFiles::of(process, |mapped| {
        let path = mapped.path_on_disk();
        // JDK 11 does not tell where they are.
        let is_archive = (base..top).contains(&mapped.start)
            || path.extension().is_some_and(|extension| extension == "jsa");
        is_archive || path.file_name() == library.module.path.file_name()
    })
}

/// A frame that cannot be named stays as generated code, and the stack is then not whole.
fn add_frames(
    chain: &mut Chain,
    names: &mut Names,
    (frames, stack): (&[Frame], &JvmStack),
    vm: &mut LiveJvm,
) {
    let (mut notes, mut methods) = (stack.notes.iter().peekable(), Vec::new());
    let (mut has_java, mut calls_java) = (false, false);
    let cut = |chain: &mut Chain, position: usize, why| {
        frames[position..].iter().for_each(|frame| chain.replace(frame.sp, []));
        chain.truncation = Some(why);
    };
    for (position, frame) in frames.iter().enumerate() {
        if chain.frame_count() > MAX_JVM_FRAMES {
            return cut(chain, position, Truncation::MaxDepth);
        }
        let Some(subject) = notes.next_if(|(at, _)| *at == position).map(|(_, it)| it.subject())
        else {
            if stack.layout.holds(frame.address) {
                // The kernel walked it before it knew of the JVM.
                chain.truncation.get_or_insert(Truncation::RuntimeNotReady);
            } else if has_java && chain.role(frame) != Role::Foreign {
                chain.replace(frame.sp, []);
            }
            calls_java = false;
            continue;
        };
        let size = frames.get(position + 1).map(|caller| caller.sp.wrapping_sub(frame.sp));
        let walked = Walked { subject, address: frame.address, size, calls_java };
        match names.add_frames(walked, vm, &mut methods) {
            Ok(()) => chain.replace(frame.sp, methods.drain(..)),
            Err(NamingError::Gone) => {
                chain.truncation.get_or_insert(Truncation::RuntimeFramesLost);
            }
            Err(NamingError::NoCall) => return cut(chain, position, Truncation::BadRuntimeFrames),
            Err(NamingError::WrongCaller) => {
                chain.replace(frame.sp, methods);
                return cut(chain, position + 1, Truncation::BadRuntimeFrames);
            }
        }
        let is_java = matches!(subject, Subject::Interpreted { .. } | Subject::Compiled { .. });
        calls_java = is_java || subject == Subject::Transition;
        has_java |= is_java;
    }
}
