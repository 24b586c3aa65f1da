//! One of perf's samples as a record of ours, with its stack.

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::USER_ADDRESS_LIMIT;
use rootward_ebpf::record::{CpuSample, Ending, Header};

use crate::arch::register;
use crate::format::perf::{Sample, UserState};
use crate::pipeline::processor::SampleProcessor;
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::Weight;
use crate::sampler::{Payload, Record};
use crate::unwind::{End, Frame, Memory, Truncation};

/// perf's number for each of DWARF's.
const PERF_REGISTERS: [usize; register::COUNT] =
    [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];

/// Gives the size of the processor's window, in frames.
pub fn add(
    processor: &mut SampleProcessor,
    sample: &Sample,
    thread_name: [u8; 16],
    weight: Weight,
    kernel_function: impl Fn(u64) -> Option<String>,
) -> usize {
    let mut header: Header = bytemuck::Zeroable::zeroed();
    (header.pid, header.tid, header.thread_name) = (sample.pid, sample.tid, thread_name);
    (header.time, header.syscall) = (SampleProcessor::SAMPLE_TIME, -1);
    let mut copy = sample.user.as_ref().and_then(|user| hand_over(user, &mut header));
    let record = Record::without_sections(&header, Payload::Cpu(CpuSample { periods: 1 }));
    let record = Record { kernel_frames: &sample.kernel_frames, ..record };
    let stack = match &mut copy {
        Some(copy) => processor.unwind_recorded(&record, copy),
        None => walked_by_perf(&sample.user_frames),
    };
    processor.add_recorded(&record, stack, weight, kernel_function)
}

/// None without the registers that unwinding starts from.
fn hand_over<'a>(user: &UserState<'a>, header: &mut Header) -> Option<StackCopy<'a>> {
    let (registers, stack) = (PERF_REGISTERS.map(|it| user.registers[it]), &mut header.stack);
    let (sp, _) = registers[register::SP].zip(registers[register::IP])?;
    stack.registers = registers.map(Option::unwrap_or_default);
    stack.known_registers =
        (0..).zip(registers).map(|(at, it)| u32::from(it.is_some()) << at).sum();
    stack.ending = if user.is_32_bit { Ending::Compat32Bit } else { Ending::HandedOver };
    stack.leaf_sp = sp;
    Some(StackCopy { start: sp, bytes: user.stack })
}

fn walked_by_perf(addresses: &[u64]) -> UserStack {
    let code = addresses.iter().take_while(|address| (1..USER_ADDRESS_LIMIT).contains(address));
    let frame = |(depth, &address)| Frame { address: address - u64::from(depth > 0), sp: 0 };
    UserStack { frames: code.enumerate().map(frame).collect(), end: End::Root, chain: None }
}

/// It starts and ends within pages, and what lies around it must not read as zeros.
struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        self.from(start).ok_or(Truncation::CopyBudget)
    }

    fn word(&mut self, address: u64) -> Result<u64, Truncation> {
        self.from(address).copied().map(u64::from_le_bytes).ok_or(Truncation::CopyBudget)
    }
}

impl StackCopy<'_> {
    fn from<const BYTES: usize>(&self, address: u64) -> Option<&[u8; BYTES]> {
        self.bytes.get(address.checked_sub(self.start)? as usize..)?.first_chunk()
    }
}
