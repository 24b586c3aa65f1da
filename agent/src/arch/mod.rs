//! What is particular to x86-64. The part that the kernel programs share is `rootward_ebpf::arch`.

pub mod flow;
pub mod scan;
pub mod signatures;
pub mod syscall;

pub use rootward_ebpf::arch::{Call, offset_in_signal_frame, register};

/// Machine code, in a file or in a process.
pub trait CodeSource {
    /// Reads as much from `address` on as there is, and returns that.
    fn read<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> &'b [u8];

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
