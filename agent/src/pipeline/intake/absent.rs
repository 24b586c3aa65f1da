//! Threads that are off the CPU when a window closes, and so send no record.

use rootward_ebpf::record::{Header, ending};

use super::Intake;
use crate::pipeline::absence;
use crate::sampler::Record;
use crate::unwind::{Copied, End, Frame, Live};

pub struct Absent {
    pub header: Header,
    kernel_frames: Vec<u64>,
    steps: Vec<Frame>,
    end: End,
}

impl Intake {
    /// Unwinds the threads that the kernel lists as off the CPU. A stack that was read for the
    /// last window still holds.
    pub fn watch_absent(&mut self, mut listed: &[u8]) {
        let (mut before, mut held_frames) = (std::mem::take(&mut self.absent), 0);
        while let Some(record) = Record::take(&mut listed) {
            if held_frames >= self.options.max_window_frames {
                self.lose("window full", 1);
                continue;
            }
            let header = *record.header;
            let known = before.remove(&header.tid);
            let (steps, end) =
                match known.filter(|known| known.header.absence.out_at == header.absence.out_at) {
                    Some(known) => (known.steps, known.end),
                    None if header.ending == ending::KERNEL_THREAD
                        || self.processes.is_awaited(header.pid) =>
                    {
                        continue;
                    }
                    None => {
                        let end = match Live::of_thread(header.tid) {
                            Ok(mut memory) => self.unwind(record, &mut memory),
                            Err(_) => self.unwind(record, &mut Copied { start: 0, pages: &[] }),
                        };
                        (self.steps.clone(), end)
                    }
                };
            held_frames += steps.len();
            let kernel_frames = record.kernel_frames.to_vec();
            self.absent.insert(header.tid, Absent { header, kernel_frames, steps, end });
        }
    }

    /// Gives the window its part of each absence, up to `end`.
    pub(super) fn add_absent(&mut self, end: u64) {
        let absent = std::mem::take(&mut self.absent);
        for thread in absent.values() {
            let weights = absence::weigh(&thread.header, self.opened_at, end);
            if self.admit(&thread.header, weights) {
                self.steps.clone_from(&thread.steps);
                self.add(&thread.header, &thread.kernel_frames, thread.end, weights);
            }
        }
        self.absent = absent;
    }
}
