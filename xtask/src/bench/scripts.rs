//! The frames of Ruby, PHP and Perl: how often they are whole on real programs, and what they cost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rootward_tests::{CommandExt, scratch};
use serde_json::Value;

use super::measure::table;
use super::profilers::{FREQUENCY, cost_until_exit, own_cost};
use crate::setup;
use crate::workspace::{is_root, root};

pub const RUBOCOP: &str = "/usr/bin/rubocop --cache false --no-parallel --fail-level fatal --out /dev/null \
                       /usr/lib/ruby/3.1.0/optparse.rb /usr/lib/ruby/3.1.0/fileutils.rb";
pub const RBSPY: &str = "record --silent --format collapsed --file out --raw-file raw --rate";
const COMPOSER: &str = "/usr/bin/composer dump-autoload --quiet --optimize --no-cache";
const PHP_JIT: &str = "-dopcache.enable_cli=1 -dopcache.jit_buffer_size=64M -dopcache.jit=tracing";
/// Composer reads every class that Debian has installed for it.
const PROJECT: &str = r#"{"autoload": {"classmap": ["/usr/share/php"]}}"#;

/// Gives rbspy's path.
pub fn install() -> Result<PathBuf> {
    setup::debian_packages(&["composer", "libimage-exiftool-perl", "rubocop"])?;
    Ok(setup::conda_package("rbspy", "0.45.0")?.join("bin/rbspy"))
}

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(is_root(), "profilers need root");
    let rbspy = install()?;
    let images = format!(" {}", root().join("docs/timeline.png").display()).repeat(500);
    let programs = [
        ("RuboCop", format!("/usr/bin/ruby {RUBOCOP}")),
        ("RuboCop, with YJIT", format!("/usr/bin/ruby --yjit {RUBOCOP}")),
        ("Composer", format!("/usr/bin/php {COMPOSER}")),
        ("Composer, with the JIT", format!("/usr/bin/php {PHP_JIT} {COMPOSER}")),
        ("ExifTool", format!("/usr/bin/perl /usr/bin/exiftool -w! ./%f.txt{images}")),
    ];
    let mut rows = Vec::new();
    for (name, words) in &programs {
        let folder = scratch();
        fs::write(folder.path().join("composer.json"), PROJECT)?;
        let start = |profiler: &Path, flags: &str| {
            let mut command = Command::new(profiler);
            command.current_dir(folder.path()).env_remove("DEBUGINFOD_URLS");
            command.env("COMPOSER_ALLOW_SUPERUSER", "1").env("HOME", folder.path());
            command.args(flags.split(' ')).args([FREQUENCY, "--"]).args(words.split(' ')).start()
        };
        let ours =
            own_cost(&start(rootward, "record -o out.pb.gz --summary-json summary.json -F"))?;
        let summary: Value =
            serde_json::from_slice(&fs::read(folder.path().join("summary.json"))?)?;
        let count = |key: &str| summary[key].as_f64().unwrap_or(0.0);
        let whole = format!("{:.1}%", 100.0 * count("whole") / count("taken"));
        let mut row = vec![(*name).into(), whole, format!("{:.2} s", ours.cpu_seconds)];
        if words.starts_with("/usr/bin/ruby") {
            let spy = start(&rbspy, RBSPY);
            let theirs = cost_until_exit(&spy)?.cpu_seconds;
            ensure!(folder.path().join("out").exists(), "rbspy failed: {}", spy.wait());
            row.extend([format!("{theirs:.2} s"), format!("{:.2}", ours.cpu_seconds / theirs)]);
        }
        row.resize(5, String::new());
        rows.push(row);
    }
    let rows = table(&["Program", "Whole", "Rootward", "rbspy", "Ratio"], rows);
    Ok(format!(
        "## Ruby, PHP and Perl

Debian's stripped Ruby 3.1, PHP 8.2 and Perl 5.36 at {FREQUENCY} Hz, from their first instruction. The share of
stacks that are labelled `whole`, and each profiler's own CPU time.

{rows}"
    ))
}
