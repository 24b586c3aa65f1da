//! `rootward-timings FILE RUNS`: prints, as JSON, what it costs to decode, encode and repair FILE.

#[path = "../../../agent/src/format/allocations.rs"]
mod allocations;
#[path = "../../../agent/src/format/pprof/reference.rs"]
mod proto;

use std::hint::black_box;
use std::{env, fs};

use anyhow::{Result, bail};
use prost::Message as _;
use rootward::internals::{decode, encode, repair};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let [_, path, runs] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: rootward-timings FILE RUNS");
    };
    let (bytes, runs) = (fs::read(path)?, runs.parse()?);
    let profile = decode(&bytes)?;
    let message = proto::Profile::decode(&*encode(&profile))?;
    let costs = json!({
        "decode": cost(runs, || &bytes, |bytes| decode(bytes)),
        "encode": cost(runs, || &profile, |profile| encode(profile)),
        "prost": cost(runs, || &message, |message| message.encode_to_vec()),
        "repair": cost(runs, || profile.clone(), |profile| repair(profile, None)),
    });
    println!("{costs}");
    Ok(())
}

/// The least CPU time of `work` over the runs, and the allocations of one.
fn cost<I, O>(runs: u32, prepare: impl Fn() -> I, work: impl Fn(&mut I) -> O) -> Value {
    let (mut seconds, mut calls, mut bytes) = (f64::INFINITY, 0, 0);
    for _ in 0..runs {
        let mut input = black_box(prepare());
        let start = cpu_seconds();
        let (_output, allocated) = allocations::count(|| black_box(work(&mut input)));
        seconds = seconds.min(cpu_seconds() - start);
        (calls, bytes) = (allocated.calls, allocated.bytes);
    }
    json!({ "seconds": seconds, "allocations": calls, "bytes": bytes })
}

fn cpu_seconds() -> f64 {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}
