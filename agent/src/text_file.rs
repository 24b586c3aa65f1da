//! Reading the small text files that an operator writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

/// UTF-8, or UTF-16 with a byte order mark.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let fits = bytes.len() as u64 <= limit;
    ensure!(fits, "{} is larger than the limit of {}", path.display(), ByteSize(limit));
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        bail!("{}, line {}: the text is not UTF-8", path.display(), line.count() + 1);
    }
    Ok(text.into_owned())
}

/// A token or a password: one line, without the space around it.
pub fn read_secret(path: &Path, limit: u64) -> Result<String> {
    let secret = read(path, limit)?.trim().to_owned();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    ensure!(!secret.contains(char::is_control), "{} must hold just one line", path.display());
    Ok(secret)
}
