//! `docs/performance.md`, rewritten a section at a time.

use std::{fs, thread};

use anyhow::Result;
use xshell::cmd;

use crate::workspace::{root, shell};

const INTRODUCTION: &str = "\
# Performance

`cargo xtask bench [SECTION...]` measures these figures and writes this page. Times drift from run to
run, so compare figures only within one table.
";
const MARKER: &str = "<!-- section: ";

/// Puts `figures` in the section `name`, with the command and the machine that gave them.
pub fn replace_section(order: &[&str], name: &str, figures: &str) -> Result<()> {
    let path = root().join("docs/performance.md");
    let old = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
    let section = format!(
        "{}\n\nMeasured by `cargo xtask bench {name}` {}.",
        figures.trim(),
        circumstances()?
    );
    Ok(shell()?.write_file(path, spliced(&old, order, name, &section))?)
}

fn spliced(old: &str, order: &[&str], name: &str, section: &str) -> String {
    let kept: Vec<_> =
        old.split(MARKER).skip(1).filter_map(|part| part.split_once(" -->")).collect();
    let sections = order.iter().filter_map(|&each| {
        let text = if each == name {
            section
        } else {
            kept.iter().find(|(old_name, _)| *old_name == each)?.1
        };
        Some(format!("\n{MARKER}{each} -->\n{}\n", text.trim()))
    });
    INTRODUCTION.to_owned() + &sections.collect::<String>()
}

fn circumstances() -> Result<String> {
    let shell = shell()?;
    let date = cmd!(shell, "date --utc +%F").read()?;
    let release = cmd!(shell, "uname --kernel-release").read()?;
    let linux = release.split('-').next().unwrap_or_default();
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or("unknown model", |(_, name)| name);
    let kind = if cpus.contains(" hypervisor") { "virtual CPUs" } else { "CPUs" };
    Ok(format!("on {date}: {} {kind} ({model}), Linux {linux}", thread::available_parallelism()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_replaced_and_the_others_keep_their_text_and_order() {
        let order = ["first", "second"];
        let page = spliced("", &order, "second", "## Two\n\nold");
        let page = spliced(&page, &order, "first", "## One");
        let page = spliced(&page, &order, "second", "## Two\n\nnew");
        let sections =
            "\n<!-- section: first -->\n## One\n\n<!-- section: second -->\n## Two\n\nnew\n";
        assert_eq!(page, INTRODUCTION.to_owned() + sections);
    }
}
