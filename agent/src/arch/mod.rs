//! What is particular to x86-64. The part that the kernel programs share is `rootward_ebpf::arch`.

pub mod flow;
pub mod scan;
pub mod signatures;
pub mod syscall;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
pub use rootward_ebpf::arch::{Call, offset_in_signal_frame, register};

/// Machine code, in a file or in a process.
pub trait CodeSource {
    /// Reads as much from `address` on as there is, and returns that.
    fn read<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> &'b [u8];

    /// Those in the first `max_bytes` of a function, in the order in which they lie.
    fn instructions(&mut self, function: &Range<u64>, max_bytes: u64) -> Vec<Instruction> {
        let mut bytes =
            vec![0; function.end.saturating_sub(function.start).min(max_bytes) as usize];
        let bytes = self.read(function.start, &mut bytes);
        Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE).into_iter().collect()
    }

    /// The call that has `address` for its return address.
    fn call_before(&mut self, address: u64) -> Option<Call> {
        let mut next = [0; 8];
        self.read(address, &mut next);
        // The code may begin less than a word before.
        let ending = (2..=8).rev().find_map(|length| {
            let mut bytes = [0; 8];
            let read =
                self.read(address.wrapping_sub(length as u64), &mut bytes[8 - length..]).len();
            (read == length).then(|| Call::ending(u64::from_le_bytes(bytes)))
        });
        ending.flatten().or(Call::resuming(u64::from_le_bytes(next)))
    }
}

#[cfg(test)]
mod tests;
