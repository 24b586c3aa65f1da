//! One profile from a file, a pipe, standard input or a URL, in whichever format its content shows.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::url;
use crate::format::{self, gzip, perf};
use crate::pipeline::{Replayed, read_perf_data};
use crate::profile::Profile;
use crate::symbolize;
use crate::text::printable;

/// So much of the start tells the format.
const START_BYTES: u64 = 64 << 10;
const DEBUGINFOD_TIMEOUT: Duration = Duration::from_secs(60);

/// For messages. A URL may hold a password or a token.
pub fn name_of(input: &Path) -> String {
    match url::parse(input) {
        Some(address) => address.map_or("the URL".into(), |address| url::shown(&address)),
        None if is_standard_input(input) => "standard input".into(),
        None => printable(&input.to_string_lossy()).into(),
    }
}

fn is_standard_input(input: &Path) -> bool {
    input.as_os_str() == "-"
}

/// `symbols` serve a `perf.data`, which has no names.
pub fn read_file(input: &Path, symbols: Option<&symbolize::Options>) -> Result<Profile> {
    let read = || match url::parse(input) {
        Some(address) => read(url::fetch(address?)?, None, input, symbols),
        None => {
            let file = open(input)?;
            let regular = file.metadata()?.is_file().then(|| file.try_clone()).transpose()?;
            read(file, regular, input, symbols)
        }
    };
    read().with_context(|| format!("cannot read {}", name_of(input)))
}

pub fn open(input: &Path) -> Result<File> {
    static HAS_READ_STANDARD_INPUT: AtomicBool = AtomicBool::new(false);
    if is_standard_input(input) {
        ensure!(!HAS_READ_STANDARD_INPUT.swap(true, Ordering::Relaxed), "it can be read only once");
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    File::open(input).map_err(|error| match url::lacks_scheme(input) {
        true => anyhow::anyhow!("{error}; a URL starts with http:// or https://"),
        false => error.into(),
    })
}

/// `file` is where `bytes` come from, if that is a regular file.
fn read(
    mut bytes: impl Read + 'static,
    file: Option<File>,
    input: &Path,
    symbols: Option<&symbolize::Options>,
) -> Result<Profile> {
    let (mut stored, mut start) = (Vec::new(), Vec::new());
    bytes.by_ref().take(START_BYTES).read_to_end(&mut stored)?;
    // It ends in the middle, which the reader of the whole will not.
    let _ = gzip::stream(Cursor::new(stored.clone()))?.take(START_BYTES).read_to_end(&mut start);
    let (is_plain, bytes) = (stored == start, Cursor::new(stored).chain(bytes));
    let status = file.as_ref().map(File::metadata).transpose()?;
    if perf::is_data(&start) {
        let reader = match file.filter(|_| is_plain) {
            Some(file) => perf::Reader::of_file(file),
            None => perf::Reader::of_stream(gzip::stream(bytes)?),
        };
        let written = status.and_then(|status| status.modified().ok());
        let usual = || symbolize::Options::new(Vec::new(), DEBUGINFOD_TIMEOUT);
        let symbols = symbols.cloned().unwrap_or_else(usual);
        let replayed = reader.and_then(|reader| read_perf_data(reader, written, symbols));
        let Replayed { profile, notes } = replayed.context("as perf.data")?;
        notes.iter().for_each(|note| eprintln!("rootward: {}: {note}", name_of(input)));
        Ok(profile)
    } else if perf::script::is_script(&start) {
        perf::script::read(BufReader::with_capacity(START_BYTES as usize, gzip::stream(bytes)?))
    } else {
        format::read(bytes, status.map_or(0, |status| status.len()))
    }
}
