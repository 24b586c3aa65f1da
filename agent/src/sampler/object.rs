//! Finding a program in the loaded object.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::{Program, RawTracePoint};

pub(super) fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).with_context(|| format!("the program {name} is missing"))
}

pub(super) fn load_tracepoint<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    let tracepoint: &mut RawTracePoint = program(ebpf, name)?.try_into()?;
    tracepoint.load()?;
    Ok(tracepoint)
}
