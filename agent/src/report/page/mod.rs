//! One HTML file that shows a profile, and needs no network.
//!
//! All that comes from the profile is gzipped and in base64, so no name can end a tag. The script
//! puts it on the screen as text only.

mod data;
mod numbers;
mod samples;
mod stacks;

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;

use crate::binary::Root;
use crate::format::gzip;
use crate::profile::Profile;
use crate::report::source::SourceMap;
use crate::text::printable;

const LAYOUT: &str = include_str!("layout.html");
const STYLE: &str = include_str!("style.css");

macro_rules! scripts {
    ($($name:literal)*) => { concat!($(include_str!(concat!("script/", $name, ".js"))),*) };
}

/// Each uses only those before it.
const SCRIPTS: &str = scripts!(
    "text" "packed" "address" "times" "profile" "selection" "call_tree" "tracks" "query"
    "palette" "surface" "time_axis" "flame" "timeline" "stack_chart" "history"
    "search" "table" "calls" "listing" "waits" "detail" "menus" "keys" "main"
);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub title: String,
    /// The sample type that is shown first. Without one, that which tells most.
    pub column: Option<usize>,
    /// Leaves out source text and machine code.
    pub no_source: bool,
    pub source_maps: Vec<SourceMap>,
    /// Those of a recording that has just ended, whose processes may have gone.
    pub roots: Vec<Arc<Root>>,
    /// The labels that the graph starts with. Without any, those that tell its processes apart.
    pub root_by: Vec<String>,
    /// By sample type, what the base of a difference is still to be multiplied by.
    pub base_factors: HashMap<String, f64>,
    /// For the end of the summary.
    pub notes: Vec<String>,
}

/// A profile as the script takes it.
#[derive(serde::Serialize)]
pub struct Packed {
    samples: String,
    numbers: String,
    /// Apart, so that they are unpacked only when one is opened.
    listings: String,
    #[serde(skip)]
    has_source: bool,
}

impl Packed {
    pub fn new(profile: &Profile, options: &Options) -> Result<Self> {
        let mut numbers = numbers::Numbers::default();
        let (data, listings) = data::of(profile, options, &mut numbers)?;
        let pack = |bytes: &[u8]| BASE64_STANDARD.encode(gzip::deflate(bytes));
        Ok(Self {
            samples: pack(&serde_json::to_vec(&data)?),
            numbers: pack(&numbers.bytes),
            listings: pack(&serde_json::to_vec(&listings)?),
            has_source: data.has_source,
        })
    }
}

/// Returns whether the page holds source text or machine code.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<bool> {
    let Packed { samples, numbers, listings, has_source } = Packed::new(profile, options)?;
    let (top, bottom) = around_data(LAYOUT);
    write!(out, "{top}")?;
    for (id, text) in [("samples-data", samples), ("numbers", numbers), ("listings-data", listings)]
    {
        writeln!(out, "<script type=\"text/plain\" id=\"{id}\">{text}</script>")?;
    }
    write!(out, "{bottom}")?;
    Ok(has_source)
}

/// The page without data, which asks its server for the history. No other may connect to anything.
pub fn of_history() -> String {
    let policy = "default-src 'none';";
    let (top, bottom) =
        around_data(&LAYOUT.replace(policy, &format!("{policy} connect-src 'self';")));
    top + &bottom
}

fn around_data(layout: &str) -> (String, String) {
    let layout = layout.replace("<!-- style -->", &format!("<style>\n{STYLE}</style>"));
    let (top, bottom) = layout.split_once("<!-- scripts -->").expect("the layout has the mark");
    // A page on a disk cannot import, so the modules become one.
    let imports = Regex::new(r"(?m)^import [^;]*;\n").expect("it is valid");
    let script = imports.replace_all(SCRIPTS, "");
    (top.into(), format!("<script type=\"module\">\n{script}</script>{bottom}"))
}

fn text(text: &str) -> String {
    printable(text).into_owned()
}
