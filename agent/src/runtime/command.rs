//! Guessing a command's runtime, so that its kernel program is ready before the command starts.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Runtime, Selection};
use crate::binary::Root;

/// The kernel reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;

/// Those that the command's words or its `#!` line name. A wrong guess costs only time.
pub fn likely_run_by(words: &[OsString], among: Selection) -> Vec<Runtime> {
    let start =
        words.first().and_then(|program| start_of_script(program.as_ref())).unwrap_or_default();
    let first_line = start.split(|&byte| byte == b'\n').take(1);
    let texts: Vec<_> = words.iter().map(|word| word.as_bytes()).chain(first_line).collect();
    let is_named =
        |name: &str| texts.iter().any(|text| memchr::memmem::find(text, name.as_bytes()).is_some());
    among.iter().filter(|runtime| is_named(runtime.spec().command)).collect()
}

fn start_of_script(program: &Path) -> Option<Vec<u8>> {
    let folders: Vec<PathBuf> = match program.components().count() {
        1 => std::env::split_paths(&std::env::var_os("PATH")?).collect(),
        _ => vec![".".into()],
    };
    let host = Root::host().ok()?;
    let open = |folder: &PathBuf| host.open(&std::path::absolute(folder.join(program)).ok()?).ok();
    let mut start = Vec::new();
    folders.iter().find_map(open)?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    start.starts_with(b"#!").then_some(start)
}
