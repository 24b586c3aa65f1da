//! One HTML file that shows a profile, and needs no network.
//!
//! All that comes from the profile is gzipped JSON in base64, so no name can end a tag. The script
//! puts it on the screen as text only.

mod data;
mod stacks;

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

pub use self::data::Options;
use crate::format::gzip;
use crate::profile::Profile;
use crate::profile::contract::sample_type::WALL;

const LAYOUT: &str = include_str!("layout.html");
const STYLE: &str = include_str!("style.css");
/// Each uses only those before it.
const SCRIPTS: [&str; 6] = [
    include_str!("script/text.js"),
    include_str!("script/model.js"),
    include_str!("script/flame.js"),
    include_str!("script/table.js"),
    include_str!("script/listing.js"),
    include_str!("script/main.js"),
];

/// Returns whether the page holds source text or machine code.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<bool> {
    let profile = profile.with_type(Some(WALL.0)).unwrap_or(Cow::Borrowed(profile));
    let (samples, listings) = data::of(&profile, options)?;
    let layout = LAYOUT.replace("<!-- style -->", &format!("<style>\n{STYLE}</style>"));
    let (top, bottom) = layout.split_once("<!-- scripts -->").expect("the layout has the mark");
    write!(out, "{top}")?;
    // Apart, so that the listings are unpacked only when one is opened.
    embed("samples-data", &samples, out)?;
    embed("listings-data", &listings, out)?;
    writeln!(out, "<script type=\"module\">")?;
    // A page on a disk cannot import, so the modules become one.
    let lines = SCRIPTS.iter().flat_map(|script| script.lines());
    lines
        .filter(|line| !line.starts_with("import "))
        .try_for_each(|line| writeln!(out, "{line}"))?;
    write!(out, "</script>{bottom}")?;
    Ok(samples.has_source)
}

fn embed(id: &str, value: &impl serde::Serialize, out: &mut dyn Write) -> Result<()> {
    let text = BASE64_STANDARD.encode(gzip::deflate(&serde_json::to_vec(value)?));
    Ok(writeln!(out, "<script type=\"text/plain\" id=\"{id}\">{text}</script>")?)
}
