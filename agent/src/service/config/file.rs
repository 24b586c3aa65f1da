//! Reading the files that an operator writes, and saying where one is wrong.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use regex::Regex;
use serde::de::DeserializeOwned;

pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= limit, "{} is larger than the limit of {}", path.display(), ByteSize(limit));
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0)).0;
        bail!("{}, line {line}: the text is not UTF-8", path.display());
    }
    Ok(text.into_owned())
}

/// An error names the line and the key. It quotes neither the line nor a misplaced string, since
/// either could hold a password, and the error goes to the log.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|mut error| {
        let (line, content) = line_at(text, error.span().map_or(0, |span| span.start));
        // Without its input, the error displays the path of its key instead of the line.
        error.set_input(None);
        let display = error.to_string();
        let key = first_capture(r"(?m)^in `(.*)`$", &display).or_else(|| first_capture(r"^\s*([\w.-]+)\s*=", content));
        let key = key.map(|key| format!(", key `{key}`")).unwrap_or_default();
        let problem = regex(r#"string "(\\.|[^"\\])*""#).replace_all(error.message(), "a string");
        anyhow!("line {line}{key}: {problem}")
    })
}

/// The number and the content of the line that holds the byte at `offset`.
fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let index = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    (index + 1, text.lines().nth(index).unwrap_or_default())
}

fn first_capture<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    Some(regex(pattern).captures(text)?.get(1)?.as_str())
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}
