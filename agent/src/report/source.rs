//! Finding and reading the source files that a profile names.

use std::path::PathBuf;
use std::str::FromStr;

/// `FROM=TO`: what was built in the folder FROM is now in the folder TO.
#[derive(Clone, Debug)]
pub struct SourceMap {
    from: PathBuf,
    to: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) =
            text.split_once('=').ok_or("expected FROM=TO, such as /build/app=/home/me/app")?;
        Ok(Self { from: from.into(), to: to.into() })
    }
}
