//! Both walkers on the state of a stopped thread, so that a debugger's stack can be set beside them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::Registers;
use rootward_ebpf::guess::{Code, GuessKey};
use rootward_ebpf::record::{CpuSample, Ending, Header, IpSource, MAX_WALKED_FRAMES};
use rootward_ebpf::rule::Rule;
use rootward_ebpf::runtime::node;
use rootward_ebpf::tables::{Range, TableSizes};
use rootward_ebpf::walk::{Cursor, Operands, Stack, Stop};
use serde::{Deserialize, Serialize};

use super::unwinder::SampleUnwinder;
use super::{Options, Target};
use crate::arch::register;
use crate::process::{Change, LiveMemory, MappedFile, ProcFs, ProcessTable};
use crate::sampler::{Payload, Record, TableReader, UnwindTables};
use crate::unwind::{End, Memory, Truncation};

/// No real process has it.
const SAVED_PID: u32 = 5_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    /// By DWARF number.
    pub registers: Registers,
    pub syscall: i64,
    /// Those that the walkers read, in hexadecimal.
    pages: BTreeMap<u64, String>,
}

impl Thread {
    pub fn new(registers: Registers, syscall: i64) -> Self {
        Self { registers, syscall, pages: BTreeMap::new() }
    }
}

#[derive(Debug)]
pub struct Walk {
    /// Leaf first: the interrupted instruction, and then a byte inside each call.
    pub addresses: Vec<u64>,
    /// None if it reached a root.
    pub truncation: Option<&'static str>,
}

pub struct Walkers {
    processes: ProcessTable,
    unwinder: SampleUnwinder,
    tables: TableReader,
    seed: u64,
}

impl Walkers {
    pub fn new() -> Result<Self> {
        let sizes =
            TableSizes { process_slots: 64, ranges: 4096, block_slots: 1 << 15, rows: 1 << 20 };
        let (tables, reader) = UnwindTables::in_memory(1 << 15, sizes);
        let seed = tables.extra.seed;
        let unwinder = SampleUnwinder::new(&Options::new(Target::Host, 1), Some(tables))?;
        let processes = ProcessTable::new(ProcFs::new(false), true)?;
        Ok(Self { processes, unwinder, tables: reader, seed })
    }

    /// The process has run since the last walk, and may have mapped other code.
    pub fn forget_mappings(&mut self) {
        self.unwinder.apply(Change::Lost, 0, &mut self.processes);
    }

    /// By the agent's walker and the kernel's. `thread` gets the pages that they read.
    pub fn walk_live(&mut self, pid: u32, tid: u32, thread: &mut Thread) -> Result<[Walk; 2]> {
        let open =
            || anyhow::Ok(Pages { live: Some(LiveMemory::of_thread(tid)?), read: BTreeMap::new() });
        let [mut stack, mut code] = [open()?, open()?];
        let walks = self.walk(pid, thread, &mut stack, &mut code);
        thread.pages = stack
            .read
            .into_iter()
            .chain(code.read)
            .map(|(at, page)| (at, hex::encode(*page)))
            .collect();
        Ok(walks)
    }

    /// The same for a saved thread of `program`, which is statically linked at a fixed address.
    pub fn walk_saved(&mut self, program: &Path, thread: &Thread) -> Result<[Walk; 2]> {
        let (pid, inode) = (SAVED_PID, program.metadata()?.ino());
        self.unwinder.apply(Change::Exec { pid, name: String::new() }, 0, &mut self.processes);
        for code in crate::binary::Binary::open_on_host(program)?.code() {
            let (start, end, path) = (code.address, code.address + code.size, program.to_owned());
            let file = MappedFile { start, end, offset: code.offset, inode, path };
            self.unwinder.apply(Change::Map { pid, tid: pid, file }, 0, &mut self.processes);
        }
        let mut pages = Pages { live: None, read: BTreeMap::new() };
        for (&start, text) in &thread.pages {
            hex::decode_to_slice(
                text,
                &mut **pages.read.entry(start).or_insert_with(bytemuck::zeroed_box),
            )?;
        }
        let mut code = Pages { live: None, read: pages.read.clone() };
        Ok(self.walk(pid, thread, &mut pages, &mut code))
    }

    fn walk(
        &mut self,
        pid: u32,
        thread: &Thread,
        stack: &mut Pages,
        code: &mut Pages,
    ) -> [Walk; 2] {
        let mut header: Header = bytemuck::Zeroable::zeroed();
        (header.pid, header.tid, header.time, header.syscall) = (pid, pid, 1, thread.syscall);
        (header.stack.ending, header.stack.known_registers) = (Ending::HandedOver, register::ALL);
        header.stack.registers = thread.registers;
        let record = Record::without_sections(&header, Payload::Cpu(CpuSample::default()));
        // This also gives the kernel's walker its rules.
        let found = self.unwinder.unwind(&record, (stack, code), &mut self.processes, None, None);
        let truncation =
            if let End::Truncated(why) = found.end { Some(why.reason()) } else { None };
        let addresses = found.frames.iter().map(|frame| frame.address).collect();
        [Walk { addresses, truncation }, self.walk_like_the_kernel(&header, stack)]
    }

    fn walk_like_the_kernel(&self, header: &Header, memory: &mut Pages) -> Walk {
        let (mut cursor, mut addresses) = (Cursor::at_leaf(&header.stack), Vec::new());
        let mut stop = Stop::Miss;
        while addresses.len() < MAX_WALKED_FRAMES && !header.is_unstarted_thread() {
            let address = cursor.code_address();
            addresses.push(address);
            if let Err(why) = self.step(header, &mut cursor, addresses.len() == 1, memory) {
                stop = why;
                break;
            }
        }
        Walk { addresses, truncation: (stop != Stop::Root).then_some("handed over") }
    }

    fn step(
        &self,
        header: &Header,
        cursor: &mut Cursor,
        is_first: bool,
        memory: &mut Pages,
    ) -> Result<(), Stop> {
        let (range, stated) =
            self.tables.find(header.pid, header.image, cursor.code_address()).ok_or(Stop::Miss)?;
        let v8 = GuessKey::runs_v8(self.seed, header.pid, &header.image).look_up(&self.tables);
        if range.binary == Range::GENERATED
            && v8 != Rule::MISS
            && cursor.leave_frame(node::unwind::rule(cursor, memory), memory).is_ok()
        {
            cursor.ip_source = IpSource::Heuristic;
            return Ok(());
        }
        let (callee, is_guess) = (*cursor, stated == Rule::MISS);
        let rule = match is_guess {
            true => cursor
                .guess_key((self.seed, header.pid), &range, memory)
                .ok_or(Stop::Miss)?
                .find(cursor.ip, &self.tables, memory),
            false => stated,
        };
        match rule.long_index() {
            Some(index) => {
                let mut operands = Operands::default();
                operands.set(cursor, is_first.then_some(&header.stack.registers));
                operands.step(&self.tables.long_rule(index), cursor, memory)?;
            }
            None => cursor.step(rule, memory)?,
        }
        if is_guess { cursor.check_guess(&callee, memory) } else { Ok(()) }
    }
}

struct Pages {
    live: Option<LiveMemory>,
    read: BTreeMap<u64, Box<[u8; PAGE_BYTES as usize]>>,
}

impl Memory for Pages {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        if let Some(live) = self.live.as_mut().filter(|_| !self.read.contains_key(&start)) {
            self.read.insert(start, Box::new(*live.page(start)?));
        }
        self.read.get(&start).map(|page| &**page).ok_or(Truncation::NotResident)
    }
}

impl Stack for Pages {
    fn word(&mut self, address: u64) -> Option<u64> {
        Memory::word(self, address).ok().filter(|_| address.is_multiple_of(8))
    }
}

impl Code for Pages {
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (at, byte) in (address..).zip(bytemuck::cast_slice_mut::<_, u8>(&mut words)) {
            *byte = self.page(at - at % PAGE_BYTES).ok()?[(at % PAGE_BYTES) as usize];
        }
        Some(words)
    }
}

impl node::unwind::Evidence for Pages {
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        Stack::word(self, address)
    }

    fn code_word(&mut self, address: u64) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    fn may_return_to(&mut self, address: u64) -> bool {
        self.follows_call(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `cargo xtask oracle --save` writes it.
    #[derive(Deserialize)]
    struct Saved {
        program: String,
        threads: Vec<(Thread, Vec<u64>)>,
    }

    #[test]
    fn both_walkers_find_the_stacks_that_gdb_found_in_saved_states() {
        let file = std::fs::File::open(
            rootward_tests::repository().join("tests/data/oracle/switches.json.gz"),
        );
        let saved: Saved = serde_json::from_reader(std::io::BufReader::new(
            flate2::read::GzDecoder::new(file.unwrap()),
        ))
        .unwrap();
        let program = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&program, hex::decode(saved.program).unwrap()).unwrap();
        let (mut walkers, mut whole_in_kernel) = (Walkers::new().unwrap(), 0);
        for (thread, truth) in &saved.threads {
            let [agent, kernel] = walkers.walk_saved(program.path(), thread).unwrap();
            let wanted: Vec<_> =
                (0..).zip(truth).map(|(depth, ip)| ip - u64::from(depth > 0)).collect();
            assert_eq!((&agent.addresses, agent.truncation), (&wanted, None));
            assert!(wanted.starts_with(&kernel.addresses), "{kernel:x?} of {wanted:x?}");
            assert!(kernel.truncation.is_some() || kernel.addresses == wanted, "{kernel:x?}");
            whole_in_kernel += usize::from(kernel.truncation.is_none());
        }
        assert!(whole_in_kernel > saved.threads.len() / 2, "{whole_in_kernel}");
    }
}
