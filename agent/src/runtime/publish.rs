//! Describing a process's runtime to the kernel, under its executable, so that the next process of
//! that executable is walked from its first sample.

use std::os::unix::fs::MetadataExt;

use rootward_ebpf::runtime::tables::{self, Description, ExecutableKey, process_key};

use super::chain::Instance;
use crate::binary::Binary;
use crate::binary::lookup::Dynamic;
use crate::process::{Module, Process};
use crate::sampler::RuntimeTables;

/// `module` holds the runtime.
pub fn publish(
    tables: &mut RuntimeTables,
    process: &Process,
    module: &Module,
    instance: &Instance,
) {
    let mut description = Description {
        runtime: instance.runtime.number().into(),
        code_start: 0,
        loader_list: 0,
        library_dynamic: 0,
        signature: instance.build.signature,
        layout: instance.build.layout,
    };
    let executable =
        process.executable().and_then(|it| add_executable(&mut description, it, module));
    let number = tables.describe(&description);
    if let Some(key) = executable {
        tables.set_executable(key, number);
    }
    // The executable does not always lead to the runtime: it may be the loader, run as a command.
    if let Some(image) = process.image.filter(|_| !process.is_superseded) {
        let instance = tables::Instance { description: number, bias: instance.bias };
        tables.set_instance(process_key(process.pid, &image), instance);
    }
}

fn add_executable(
    description: &mut Description,
    executable: &Module,
    runtime: &Module,
) -> Option<ExecutableKey> {
    let binary: &Binary = executable.binary()?;
    if executable.id != runtime.id {
        description.library_dynamic = Dynamic::of(runtime.binary()?)?.address;
        description.loader_list = Dynamic::of(binary)?.loader_list()?;
    }
    description.code_start = binary.code().map(|segment| segment.address).min()?;
    let file = binary.metadata().ok()?;
    Some(ExecutableKey::new(file.ino() as u32, file.size()))
}
