//! A written stream of records and changes, in the place of the kernel and of `/proc`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rootward_ebpf::record::{CpuSample, Ending, Header, IpSource, Kind, OffCpu, PageCopy};

use crate::arch::register;
use crate::binary::{Fixture, Root};
use crate::pipeline::event_loop::EventLoop;
use crate::pipeline::processor::SampleProcessor;
use crate::pipeline::{Options, SampleStats, Target};
use crate::process::{Change, Identity, MappedFile, Placement, ProcessTable, Status, System};
use crate::profile::{Profile, StringId};
use crate::sampler::{Kernel, LostSamples, Records};
use crate::symbolize::{self, Symbolizer};
use crate::unwind::CopiedStack;

/// No real process has a pid this high.
pub const PID: u32 = 5_000_000;
pub const STACK: u64 = 0x7000_0000;
/// Of 1000 Hz.
pub const PERIOD: i64 = 1_000_000;

/// `_start` calls `NAME_main`, which calls `NAME_work`. All programs lie at the same addresses.
pub struct Program {
    pub name: &'static str,
    fixture: Fixture,
}

impl Program {
    pub fn new(name: &'static str) -> Self {
        let function = |name: &str, body: &str| {
            format!(
                "{name}: .cfi_startproc; {body}; .cfi_endproc; .type {name}, @function; .size {name}, . - {name}\n"
            )
        };
        let source = [
            ".globl _start\n".to_owned(),
            function("_start", &format!(".cfi_undefined rip; call {name}_main; .Lroot: hlt")),
            function(&format!("{name}_main"), &format!("call {name}_work; ret")),
            function(&format!("{name}_work"), "nop; ret"),
            // As at the bottom of a fiber's stack: no call leads here, and nothing describes it.
            ".skip 16, 0xcc; fiber_exit: hlt; .type fiber_exit, @function; .size fiber_exit, 1\n"
                .to_owned(),
        ];
        let script = "gcc -nostdlib -static -xassembler source -o app";
        Self { name, fixture: Fixture::new(&source.concat(), script) }
    }

    pub fn marked_as_go(self) -> Self {
        self.fixture.shell("objcopy --add-section .go.buildinfo=source app");
        self
    }

    pub fn address(&self, symbol: &str) -> u64 {
        self.fixture.address_of(&symbol.replace("NAME", self.name))
    }

    pub fn mapped(&self) -> MappedFile {
        let (path, binary) = (self.fixture.path("app"), self.fixture.open());
        let code = binary.code().next().unwrap();
        let (start, inode) = (code.address, path.metadata().unwrap().ino());
        MappedFile { start, end: start + 4096, offset: code.offset, inode, path }
    }

    /// The stack while `NAME_work` runs.
    pub fn stack(&self) -> PageCopy {
        page(&[self.address("NAME_main") + 5, self.address("_start") + 5])
    }

    /// A sample in `NAME_work`, which the kernel has handed over whole.
    pub fn sample(&self, pid: u32, time: u64) -> WrittenRecord {
        let mut header: Header = bytemuck::Zeroable::zeroed();
        (header.pid, header.tid, header.time, header.syscall) = (pid, pid, time, -1);
        header.image.exec_count = crc32fast::hash(self.name.as_bytes()).into();
        header.thread_name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        *header.payload_mut() = CpuSample { periods: 1 };
        let stack = &mut header.stack;
        (stack.ending, stack.ip_source) = (Ending::HandedOver, IpSource::Interrupted);
        (stack.leaf_sp, stack.copy_start, stack.known_registers) = (STACK, STACK, register::ALL);
        stack.registers[register::IP] = self.address("NAME_work");
        stack.registers[register::SP] = STACK;
        WrittenRecord { header, kernel_frames: Vec::new(), pages: vec![self.stack()] }
    }

    pub fn off_cpu(&self, pid: u32, time: u64, out_at: u64, woken_at: u64) -> WrittenRecord {
        let mut record = self.sample(pid, time);
        record.header.kind = Kind::OffCpu;
        *record.header.payload_mut() = OffCpu { out_at, woken_at, ..OffCpu::default() };
        record
    }
}

pub fn page(words: &[u64]) -> PageCopy {
    let mut page: PageCopy = bytemuck::Zeroable::zeroed();
    page.bytes[..8 * words.len()].copy_from_slice(bytemuck::cast_slice(words));
    page
}

#[derive(Clone)]
pub struct WrittenRecord {
    pub header: Header,
    pub kernel_frames: Vec<u64>,
    pub pages: Vec<PageCopy>,
}

impl WrittenRecord {
    pub fn words(mut self) -> Vec<u64> {
        self.header.sections.kernel_frames = self.kernel_frames.len() as u16;
        self.header.sections.pages = self.pages.len() as u16;
        let header = bytemuck::cast_slice(std::slice::from_ref(&self.header));
        [header, &self.kernel_frames, bytemuck::cast_slice(&self.pages)].concat()
    }
}

#[derive(Default)]
pub struct WrittenRecords(pub VecDeque<Vec<u64>>);

struct Words(Vec<u64>);

impl Deref for Words {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Records for WrittenRecords {
    fn next(&mut self) -> Option<impl Deref<Target = [u8]>> {
        self.0.pop_front().map(Words)
    }
}

#[derive(Default)]
pub struct WrittenKernel {
    pub now: u64,
    pub changes: Vec<(u64, Change)>,
    /// The answers to the next listings of threads off the CPU. The last one is repeated.
    pub listings: VecDeque<Vec<WrittenRecord>>,
    pub thread_stack: &'static [PageCopy],
    pub lost: Vec<LostSamples>,
}

impl Kernel for WrittenKernel {
    type ThreadMemory = CopiedStack<'static>;

    fn now(&self) -> u64 {
        self.now
    }

    fn read_changes(&mut self, mut visit: impl FnMut(u64, Change)) {
        // Each CPU has a buffer of its own.
        self.changes.drain(..).rev().for_each(|(time, change)| visit(time, change));
    }

    fn follow_hotplug(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn list_off_cpu(&mut self) -> Result<Vec<u64>> {
        let listing = self.listings.front().cloned().unwrap_or_default();
        if self.listings.len() > 1 {
            self.listings.pop_front();
        }
        let words = |record| WrittenRecord { pages: Vec::new(), ..record }.words();
        Ok(listing.into_iter().flat_map(words).collect())
    }

    fn thread_memory(&self, _: u32) -> Option<CopiedStack<'static>> {
        Some(CopiedStack { start: STACK, pages: self.thread_stack })
    }

    fn take_lost(&mut self) -> Result<Vec<LostSamples>> {
        Ok(std::mem::take(&mut self.lost))
    }

    fn take_untimed_waits(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn function_name(&self, address: u64) -> Option<String> {
        panic!("a bug that a sample with the kernel frame {address:#x} trips")
    }
}

/// The processes that are alive, and the cgroups by id.
#[derive(Default)]
pub struct Host {
    pub processes: BTreeMap<u32, (&'static str, MappedFile, Placement)>,
    pub cgroups: BTreeMap<u64, Placement>,
}

impl System for Arc<Mutex<Host>> {
    fn executable_mappings(&self, pid: u32) -> Option<(u32, Vec<MappedFile>)> {
        Some((pid, vec![self.lock().unwrap().processes.get(&pid)?.1.clone()]))
    }

    fn status(&self, pid: u32) -> Option<Status> {
        let name = self.lock().unwrap().processes.get(&pid)?.0.to_owned();
        Some(Status {
            name,
            parent: 1,
            started: SystemTime::now(),
            is_fork: false,
            has_exited: false,
        })
    }

    fn executable(&self, tid: u32) -> Option<PathBuf> {
        Some(self.lock().unwrap().processes.get(&tid)?.1.path.clone())
    }

    fn root(&self, _: u32) -> Option<Root> {
        None
    }

    fn identity(&self, _: u32) -> Option<Identity> {
        None
    }

    fn placement(&self, pid: u32) -> Option<Placement> {
        Some(self.lock().unwrap().processes.get(&pid)?.2.clone())
    }

    fn placement_of_cgroup(&mut self, id: u64) -> Option<Placement> {
        self.lock().unwrap().cgroups.get(&id).cloned()
    }
}

pub struct Stream {
    pub events: EventLoop<WrittenRecords, WrittenKernel>,
    pub host: Arc<Mutex<Host>>,
}

impl Stream {
    pub fn new(change_options: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::new(Target::Host, 1000);
        change_options(&mut options);
        let host = Arc::new(Mutex::default());
        let processes = ProcessTable::new(Arc::clone(&host), true).unwrap();
        let processor = SampleProcessor::new(&options, processes, None, 0).unwrap();
        let (records, kernel) = Default::default();
        Self { events: EventLoop::new(records, kernel, processor, options.has_off_cpu()), host }
    }

    pub fn change(&mut self, time: u64, change: Change) -> &mut Self {
        self.events.kernel.changes.push((time, change));
        self
    }

    /// Takes two nanoseconds.
    pub fn exec(&mut self, time: u64, pid: u32, program: &Program) -> &mut Self {
        self.change(time, Change::Exec { pid, name: program.name.into() });
        self.change(time + 1, Change::Map { pid, tid: pid, file: program.mapped() })
    }

    pub fn send(&mut self, record: WrittenRecord) -> &mut Self {
        self.events.records.0.push_back(record.words());
        self
    }

    pub fn run_until(&mut self, time: u64) -> &mut Self {
        self.events.kernel.now = time;
        self.events.turn(false);
        self
    }

    pub fn checkpoint_at(&mut self, time: u64) -> Closed {
        self.events.kernel.now = time;
        let mut symbolizer =
            Symbolizer::without_dwarf(symbolize::Options::new(Vec::new(), Duration::ZERO));
        let window = self.events.checkpoint().unwrap().finish(&mut symbolizer, &|_, _| {});
        Closed { profile: window.profile, stats: window.stats }
    }

    pub fn close_at(&mut self, time: u64) -> Closed {
        self.events.kernel.now = time;
        let mut symbolizer = Symbolizer::new(symbolize::Options::new(Vec::new(), Duration::ZERO));
        let window = self.events.close_window().unwrap().finish(&mut symbolizer, &|_, _| {});
        let SampleStats { taken, whole, repaired, truncated, lost, filtered, .. } = &window.stats;
        let by_reason: u64 = truncated.values().chain(lost.values()).sum();
        assert_eq!(*taken, whole + repaired + filtered + by_reason, "{:?}", window.stats);
        Closed { profile: window.profile, stats: window.stats }
    }
}

pub struct Closed {
    profile: Profile,
    pub stats: SampleStats,
}

impl Closed {
    /// `LABEL root;…;leaf VALUE` for each sample, sorted.
    pub fn rows(&self, label: &str, sample_type: &str) -> Vec<String> {
        let (profile, column) = (&self.profile, self.profile.column(sample_type).unwrap());
        let name = |&id| &profile.strings[profile.functions[profile.lines_of(id)[0].function].name];
        let rows = profile.rows().map(|(sample, values)| {
            let stack: Vec<_> = profile.stacks[sample.stack].iter().rev().map(name).collect();
            let text =
                profile.label(sample.labels, label).map_or(StringId::default(), |it| it.text);
            format!("{} {} {}", &profile.strings[text], stack.join(";"), values[column])
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort();
        rows
    }

    pub fn samples(&self) -> Vec<String> {
        self.rows("process", "samples")
    }
}
