//! What a record adds to each event's values.

use std::ops::AddAssign;

use rootward_ebpf::probe::MAX_COUNTERS;
use rootward_ebpf::record::{Kind, Lost, OffCpu};

use crate::profile::Event;
use crate::profile::event::Values;
use crate::sampler::Payload;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    /// What it counts for in [`super::SampleStats`].
    pub samples: u64,
    pub values: Values,
    /// Only that of a single record means anything: sums do not keep it.
    pub when: When,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum When {
    #[default]
    Unknown,
    /// An instant, if the two are the same.
    Between(u64, u64),
    /// Blocked from the first time to the second, and then runnable until the third.
    OffCpu([u64; 3]),
}

impl When {
    /// The start and end for one of an event's sample types.
    pub fn span(self, event: Option<Event>, index: u8) -> Option<(u64, u64)> {
        match (self, event, index) {
            (Self::Unknown, ..) => None,
            (Self::Between(start, end), ..) => Some((start, end.max(start))),
            (Self::OffCpu([out_at, woken_at, _]), Some(Event::Wait), 0) => Some((out_at, woken_at)),
            (Self::OffCpu([out_at, ..]), Some(Event::Wait), _) => Some((out_at, out_at)),
            (Self::OffCpu([_, woken_at, in_at]), ..) => Some((woken_at, in_at)),
        }
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.values += other.values;
    }
}

impl Weight {
    /// Of something that lasts, only the part from `since` until `time` counts.
    pub fn of(payload: Payload, since: u64, time: u64, period: u64) -> Self {
        match payload {
            Payload::Cpu(sample) => {
                Self::on_cpu(sample.periods, period).at(When::Between(time, time))
            }
            Payload::Touch(touch) => {
                Self::touched(1, touch.stands_for).at(When::Between(time, time))
            }
            Payload::Alloc(block) => {
                let bytes = block.stands_for as f64;
                Self::allocated(1, bytes / block.size.max(1) as f64, bytes)
                    .at(When::Between(time, time))
            }
            Payload::Count(count) => {
                let counts =
                    std::array::from_fn(
                        |slot| if count.slot == slot as u64 { count.amount } else { 0 },
                    );
                Self::counted(1, counts).at(When::Between(time, time))
            }
            Payload::Release(_) | Payload::Free(_) | Payload::Exit(_) => Self::default(),
            Payload::OffCpu(off_cpu) => Self::off_cpu(1, overlap(&off_cpu, since, time))
                .at(When::OffCpu(edges(&off_cpu, time).map(|edge| edge.max(since)))),
            Payload::Wakeup(_) => Self::default(),
        }
    }

    pub fn of_lost(kind: Kind, lost: &Lost, period: u64) -> Self {
        match kind {
            Kind::Cpu => Self::on_cpu(lost.amounts[0], period),
            Kind::OffCpu => {
                Self::off_cpu(lost.samples, [0, 1, 2].map(|at| lost.amounts[at] as f64))
            }
            Kind::Touch => Self::touched(lost.samples, lost.amounts[0]),
            Kind::Alloc => {
                Self::allocated(lost.samples, lost.amounts[0] as f64, lost.amounts[1] as f64)
            }
            Kind::Count => Self::counted(lost.samples, lost.amounts),
            Kind::Release | Kind::Free | Kind::Exit => Self::default(),
            Kind::Wakeup => Self::default(),
        }
    }

    pub fn at(self, when: When) -> Self {
        Self { when, ..self }
    }

    fn on_cpu(periods: u64, period: u64) -> Self {
        let values = [periods as f64, periods as f64 * period as f64];
        Self {
            samples: periods,
            values: Values::default().with(Event::Cpu, &values),
            ..Self::default()
        }
    }

    fn touched(samples: u64, bytes: u64) -> Self {
        let values = Values::default().with(Event::Memory, &[bytes as f64, 0.0]);
        Self { samples, values, ..Self::default() }
    }

    pub fn allocated(samples: u64, objects: f64, bytes: f64) -> Self {
        let values = Values::default().with(Event::Alloc, &[objects, bytes, 0.0, 0.0]);
        Self { samples, values, ..Self::default() }
    }

    fn counted(samples: u64, counts: [u64; MAX_COUNTERS]) -> Self {
        let values = Values::default().with_counts(counts.map(|count| count as f64));
        Self { samples, values, ..Self::default() }
    }

    fn off_cpu(samples: u64, [blocked, waits, runnable]: [f64; 3]) -> Self {
        let values = Values::default().with(Event::Wait, &[blocked, waits]);
        Self { samples, values: values.with(Event::Sched, &[runnable]), ..Self::default() }
    }
}

fn edges(off_cpu: &OffCpu, end: u64) -> [u64; 3] {
    let out_at = off_cpu.out_at.min(end);
    let woken_at = if off_cpu.woken_at == 0 { end } else { off_cpu.woken_at.clamp(out_at, end) };
    [out_at, woken_at, end]
}

/// Nanoseconds blocked, waits, and nanoseconds runnable.
fn overlap(off_cpu: &OffCpu, since: u64, end: u64) -> [f64; 3] {
    let [out_at, woken_at, _] = edges(off_cpu, end);
    let scale = match off_cpu.stands_for {
        0 => 1.0,
        stands_for => stands_for as f64 / (end - out_at).max(1) as f64,
    };
    let overlap = |from: u64, to: u64| to.saturating_sub(from.max(since)) as f64 * scale;
    // A wait counts once, in the window in which it begins.
    let waits = if woken_at > out_at && out_at >= since { scale } else { 0.0 };
    [overlap(out_at, woken_at), waits, overlap(woken_at, end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_gets_its_own_part() {
        let wait = OffCpu { out_at: 100, woken_at: 350, ..OffCpu::default() };
        assert_eq!(overlap(&OffCpu { woken_at: 0, ..wait }, 0, 200), [100.0, 1.0, 0.0]);
        assert_eq!(overlap(&wait, 200, 400), [150.0, 0.0, 50.0]);
        assert_eq!(overlap(&wait, 400, 420), [0.0, 0.0, 20.0]);
    }

    #[test]
    fn a_sampled_wait_stands_for_many() {
        let wait = OffCpu { out_at: 100, woken_at: 106, stands_for: 1000, ..OffCpu::default() };
        assert_eq!(overlap(&wait, 0, 110), [600.0, 100.0, 400.0]);
    }
}
