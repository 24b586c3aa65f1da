//! generics SECONDS: the stack is main, 20 frames of descend, Job::run (inlined), burn.

use std::hint::black_box;

unsafe extern "C" {
    safe fn clock() -> i64;
}

#[inline(never)]
fn burn(seconds: f64) {
    let end = clock() + (seconds * 1e6) as i64;
    while clock() < end {
        for round in 0..400_000 {
            black_box(round);
        }
    }
}

struct Job(f64);

impl Job {
    #[inline(always)]
    fn run(&self) {
        burn(self.0);
    }
}

#[inline(never)]
fn descend(depth: u32, job: &Job) {
    if depth > 1 {
        descend(depth - 1, job)
    } else {
        job.run()
    }
    black_box(depth);
}

fn main() {
    let seconds = std::env::args().nth(1).and_then(|text| text.parse().ok());
    descend(black_box(20), &Job(seconds.expect("how many seconds?")));
    black_box(());
}
