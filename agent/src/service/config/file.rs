//! Parsing the file, and saying where it is wrong.

use anyhow::{Result, anyhow};
use regex::Regex;
use serde::de::DeserializeOwned;

/// What serde and bytesize say that they expect, and the same in an operator's words.
const EXPECTATIONS: [(&str, &str); 6] = [
    ("expected i64", "expected a whole number without quotes"),
    ("expected a duration", "expected a time in quotes, such as \"3d\""),
    ("expected parsable string", "expected a size such as \"1.5 GiB\""),
    ("expected integer overflow", "expected a size such as \"1.5 GiB\""),
    ("map, expected a sequence", "a single table, expected its name in [[double brackets]]"),
    ("expected a sequence", "expected a list in [brackets]"),
];

/// An error names the line and the key. It quotes neither the line nor a misplaced string, since
/// either could hold a password, and the error goes to the log.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|mut error| {
        let (line, content) = line_at(text, error.span().map_or(0, |span| span.start));
        // Without its input, the error displays the path of its key instead of the line.
        error.set_input(None);
        let display = error.to_string();
        let key = first_capture(r"(?m)^in `(.*)`$", &display)
            .or_else(|| first_capture(r"^\s*([\w.-]+)\s*=", content));
        let key = key.map(|key| format!(", key `{key}`")).unwrap_or_default();
        let problem = regex(r#"string "(\\.|[^"\\])*""#).replace_all(error.message(), "a string");
        let reword = |text: String, (theirs, ours)| text.replace::<&str>(theirs, ours);
        anyhow!("line {line}{key}: {}", EXPECTATIONS.into_iter().fold(problem.into(), reword))
    })
}

/// The number and the content of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let index = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    (index + 1, text.lines().nth(index).unwrap_or_default())
}

fn first_capture<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    Some(regex(pattern).captures(text)?.get(1)?.as_str())
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}
