//! What `record` says when it is done.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::output::Format;
use crate::pipeline::{Options, SampleStats, Target, Window};
use crate::profile::contract::sample_type::{ALLOC_SPACE, CPU, SAMPLES};
use crate::profile::{Event, Profile};
use crate::report::{top_functions, warnings};
use crate::text::{counted, percent, printable, quantity};

const TOP_FUNCTIONS: usize = 10;
const NAME_WIDTH: usize = 100;

pub fn of(
    window: &Window,
    options: &Options,
    sample_type: Option<&str>,
    written: &[(PathBuf, Format)],
) -> Result<String> {
    let (profile, mut text) = (&window.profile, String::new());
    write_counts(&mut text, profile, &window.stats, options)?;
    write_top(&mut text, profile, profile.choose_column(sample_type)?)?;
    let advice = [advice_if_idle(profile, options), advice_if_no_allocations(profile, options)];
    for advice in window.naming.advice(profile).into_iter().chain(advice.into_iter().flatten()) {
        writeln!(text, "\n{}", advice.trim_end())?;
    }
    for (path, format) in written {
        let path = printable(&path.to_string_lossy()).into_owned();
        match format {
            Format::Pprof => write!(
                text,
                "\nWrote {path}. Read it with `rootward report {path}` or `go tool pprof -http=: {path}`."
            ),
            Format::Folded => write!(text, "\nWrote {path}."),
            Format::Firefox => {
                write!(text, "\nWrote {path}. Open it at https://profiler.firefox.com.")
            }
            Format::Speedscope => {
                write!(text, "\nWrote {path}. Open it at https://www.speedscope.app.")
            }
            Format::Svg | Format::Page => write!(text, "\nWrote {path}. Open it in a browser."),
        }?;
    }
    Ok(text)
}

/// Names those of a command's children that have outlived it.
pub fn left_running(children: impl Iterator<Item = u32>) -> Option<String> {
    const NAMED: usize = 5;
    let status = |pid| procfs::process::Process::new(pid as i32).ok()?.stat().ok();
    let running: Vec<_> =
        children.filter_map(status).filter(|it| it.state != 'Z' || it.num_threads > 1).collect();
    let first = running.first()?.pid;
    let named = running.iter().take(NAMED);
    let mut names: Vec<_> =
        named.map(|it| format!("{} (pid {})", printable(&it.comm), it.pid)).collect();
    if running.len() > NAMED {
        names.push(format!("{} more", running.len() - NAMED));
    }
    Some(format!(
        "\nThe command left running in the background: {}. The profile lacks what they do from here \
         on. Have the command wait for them, or use `rootward record -p {first}`.",
        names.join(", ")
    ))
}

fn total(profile: &Profile, column: usize) -> i64 {
    profile.rows().map(|(_, values)| values[column]).sum()
}

fn write_counts(
    text: &mut String,
    profile: &Profile,
    stats: &SampleStats,
    options: &Options,
) -> Result<()> {
    let sum = |by_reason: &BTreeMap<&str, u64>| by_reason.values().sum::<u64>();
    let reasons = |by_reason: &BTreeMap<&str, u64>| {
        by_reason
            .iter()
            .map(|(why, count)| format!("{why}: {count}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let kept = stats.whole + stats.repaired + sum(&stats.truncated);
    let time = |nanos: i64| quantity(nanos as f64, CPU.1);
    write!(text, "\n{} in {}", counted(kept, "sample"), time(profile.duration_nanos))?;
    // Rounded down, so that 100% means all.
    if let Some(per_mille) = (stats.whole * 1000).checked_div(kept) {
        write!(text, ": {:.1}% whole", per_mille as f64 / 10.0)?;
    }
    if stats.repaired > 0 {
        write!(text, ", {} repaired", stats.repaired)?;
    }
    if !stats.truncated.is_empty() {
        write!(text, ", {} truncated ({})", sum(&stats.truncated), reasons(&stats.truncated))?;
    }
    match sum(&stats.lost) {
        0 => writeln!(text, ", none lost."),
        lost => writeln!(text, ", {lost} lost ({}).", reasons(&stats.lost)),
    }?;
    let totals = |is_time: bool, event: Event| {
        let spec = Some(event.spec()).filter(|spec| is_time == (spec.main_type.1 == CPU.1))?;
        let total = total(profile, profile.column(spec.main_type.0)?);
        Some(format!("{} {}", quantity(total as f64, spec.main_type.1), spec.phrase))
    };
    let [times, sizes] = [true, false]
        .map(|is_time| Vec::from_iter(Event::all().filter_map(|event| totals(is_time, event))));
    if kept > 0 && !times.is_empty() {
        writeln!(text, "Threads spent {}.", times.join(", "))?;
    }
    if !sizes.is_empty() {
        writeln!(text, "At the end: {}.", sizes.join(", "))?;
    }
    for event in &options.counted {
        let count = profile.column(&event.sample_type).map_or(0, |column| total(profile, column));
        writeln!(text, "Counted {count} of {}.", printable(&event.word))?;
    }
    for warning in &warnings(profile) {
        writeln!(text, "Warning: {}.", printable(warning))?;
    }
    if let Some(nanos) = profile.time_holding_up().filter(|&nanos| nanos > 0) {
        writeln!(
            text,
            "Waits held work up for {}; `rootward report --type off_cpu` shows them.",
            time(nanos)
        )?;
    }
    if stats.filtered > 0 {
        writeln!(text, "Samples of other threads, left out: {}.", stats.filtered)?;
    }
    if !stats.incidents.is_empty() {
        writeln!(text, "Warnings: {}.", reasons(&stats.incidents))?;
    }
    Ok(())
}

fn write_top(text: &mut String, profile: &Profile, column: usize) -> Result<()> {
    let whole = total(profile, column);
    if whole == 0 {
        return Ok(());
    }
    writeln!(text, "\n  self   total  {}", &profile.strings[profile.sample_types[column].name])?;
    for function in top_functions(profile, column).iter().take(TOP_FUNCTIONS).filter(|f| f.own > 0)
    {
        let name: String = printable(&function.name).chars().take(NAME_WIDTH).collect();
        writeln!(
            text,
            "{:>6}  {:>6}  {name}",
            percent(function.own, whole),
            percent(function.total, whole)
        )?;
    }
    Ok(())
}

fn advice_if_idle(profile: &Profile, options: &Options) -> Option<String> {
    let due = profile.duration_nanos / profile.period;
    let is_idle = total(profile, profile.column(SAMPLES.0)?) * 50 < due
        && profile.duration_nanos > 200_000_000;
    let pid = match &options.target {
        Target::Processes(pids) => pids[0].to_string(),
        _ => "PID".to_owned(),
    };
    (is_idle && !options.has(Event::Wait)).then(|| {
        format!(
            "The target was hardly on a CPU. `--events wait` shows where it waits, and \
             `rootward stacks -p {pid}` where its threads are now."
        )
    })
}

/// A short command may have ended before we saw whether it has the library. For a running target,
/// the pipeline warns.
fn advice_if_no_allocations(profile: &Profile, options: &Options) -> Option<String> {
    let is_empty = total(profile, profile.column(ALLOC_SPACE.0)?) == 0;
    (is_empty && matches!(options.target, Target::Command(_))).then(|| {
        "No allocation was sampled. The command allocated very little, or a wrapper such as `sudo` or \
         `env -i` removed LD_PRELOAD: put `env LD_PRELOAD=$(rootward preload-path)` after that."
            .to_owned()
    })
}
