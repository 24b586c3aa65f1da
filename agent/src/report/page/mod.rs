//! One HTML file that shows a profile, and needs no network.

use std::io::Write;

use anyhow::Result;

use super::SourceMap;
use crate::profile::Profile;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub title: String,
    /// The sample type that is shown first.
    pub column: usize,
    /// Leaves out source text and machine code.
    pub no_source: bool,
    pub source_maps: Vec<SourceMap>,
}

pub fn write(_profile: &Profile, _options: &Options, _out: &mut dyn Write) -> Result<()> {
    anyhow::bail!("the page is not built yet")
}
