//! The text of `perf script`: a line for each sample, and under it an indented one for each frame.
//!
//! ```text
//! worker 3923/3934 [001] 6767.938942:    2000000 cpu-clock:
//!         13ab burn+0x5b (/usr/bin/app)
//! ```

use std::io::{BufRead, Read};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use regex::Regex;

use super::event::{main_event, sample_type, tell_apart};
use crate::clock::SECOND;
use crate::limits::profiles::{
    MAX_PERF_EVENTS, MAX_PERF_FRAMES, MAX_PERF_LINE_BYTES, MAX_STACK_DEPTH, MAX_TABLE_ROWS,
    MAX_TIMES,
};
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::profile::{LabelsId, LocationId, Mapping, MappingId, Profile, Sample, Timed, label};

/// A thread's name may hold spaces and digits, so the fields are found from the time, or else from
/// the event.
static HEADINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let thread = r"^ *(?:(?<name>.*?) +)??(?:(?<pid>-?[0-9]+)/)?(?<tid>-?[0-9]+) +(?:\[[0-9]+\] +)?(?:[KUHGgMESp]+ +)?";
    let event = r"(?:(?<period>[0-9]+) +)?(?<event>[^ ]+):(?: +|$)";
    [format!(r"{thread}(?<time>[0-9]+\.[0-9]+):(?: +|$)(?:{event})?"), format!("{thread}{event}")]
        .map(|pattern| Regex::new(&pattern).expect("the pattern is a constant"))
});

/// perf sets an address flush right in 16 columns.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:  [0-9a-f]+| [0-9a-f]{16}) ").expect("the pattern is a constant")
});

pub fn is_script(start: &[u8]) -> bool {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(start);
    let mut lines =
        text.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let first = lines.next().unwrap_or_default().trim_end();
    let has_frames = lines.next().is_some_and(|line| line.starts_with('\t'));
    text.starts_with("# ========")
        || HEADINGS[0].is_match(first)
        || HEADINGS[1].is_match(first) && (has_frames || first.ends_with(')'))
}

pub fn read(mut input: impl BufRead) -> Result<Profile> {
    let (mut reader, mut bytes) = (Reader::default(), Vec::new());
    for number in 1u64.. {
        bytes.clear();
        if input.by_ref().take(MAX_PERF_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let is_whole = bytes.ends_with(b"\n");
        ensure!(
            is_whole || (bytes.len() as u64) < MAX_PERF_LINE_BYTES,
            "line {number} is longer than the limit of {MAX_PERF_LINE_BYTES} bytes"
        );
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim_end();
        // As after `head -c`. A part of a name would be a false one.
        if !is_whole && !line.ends_with(')') {
            if !line.is_empty() {
                eprintln!(
                    "rootward: line {number} has no end, and is left out: it may have been cut"
                );
            }
            break;
        }
        let taken = line.split('\r').try_for_each(|line| reader.take(line.trim_end()));
        taken.with_context(|| format!("line {number}"))?;
    }
    reader.end_sample()?;
    reader.finish()
}

struct Heading {
    labels: LabelsId,
    event: usize,
    time: Option<i64>,
    period: i64,
    /// The frame on the line itself, which a sample without a stack has.
    leaf: Option<LocationId>,
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    /// Each event's samples. `start` is on perf's clock.
    events: IndexMap<(String, bool), Vec<Timed>, RandomState>,
    lacks_times: bool,
    rows: IndexSet<Sample, RandomState>,
    locations: HashMap<(String, String), LocationId>,
    /// To spare parsing a line again.
    by_line: HashMap<String, LocationId>,
    mappings: HashMap<String, MappingId>,
    /// The latest name of each main thread.
    process_names: HashMap<i64, String>,
    /// For the samples before those: the main thread's first name, or else any thread's.
    first_names: HashMap<i64, String>,
    heading: Option<Heading>,
    stack: Vec<LocationId>,
}

impl Reader {
    fn take(&mut self, line: &str) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        let find = || HEADINGS.iter().find_map(|pattern| pattern.captures(line));
        if let Some(fields) = (!line.starts_with(['\t', '#'])).then(find).flatten() {
            self.end_sample()?;
            let rest = &line[fields.get_match().end()..];
            let field = |name: &str| fields.name(name).map(|found| found.as_str());
            let is_other = |text: &str| text.starts_with("PERF_RECORD_");
            if !is_other(rest) && !field("event").is_some_and(is_other) {
                self.begin_sample(field, rest)?;
            }
        } else if line.starts_with(char::is_whitespace) {
            // Other such lines hold a source line, registers or the like.
            if let Some(location) = self.heading.is_some().then(|| self.frame(line)).flatten() {
                ensure!(self.stack.len() < MAX_STACK_DEPTH, "the stack is deeper than the limit");
                self.stack.push(location);
            }
        } else if !line.starts_with('#') && !line.starts_with("PERF_RECORD_") {
            bail!("it is neither a sample nor a frame, as `perf script` prints them");
        }
        Ok(())
    }

    fn begin_sample<'a>(
        &mut self,
        field: impl Fn(&str) -> Option<&'a str>,
        rest: &str,
    ) -> Result<()> {
        let number = |name| field(name).and_then(|text| text.parse::<i64>().ok());
        let key = (field("event").unwrap_or_default().to_owned(), number("period").is_some());
        let entry = self.events.entry(key);
        let event = entry.index();
        entry.or_default();
        ensure!(
            event < MAX_PERF_EVENTS,
            "there are more events than the limit of {MAX_PERF_EVENTS}"
        );

        let (name, pid, tid) = (field("name").unwrap_or_default(), number("pid"), number("tid"));
        if let Some(id) = pid {
            let first = self.first_names.entry(id).or_insert_with(|| name.to_owned());
            if pid == tid && self.process_names.insert(id, name.to_owned()).is_none() {
                name.clone_into(first);
            }
        }
        let process = pid.map_or(name, |id| self.process_names.get(&id).map_or("", String::as_str));
        let mut labels = Vec::new();
        for (key, text) in [(label::PROCESS, process), (label::THREAD, name)] {
            labels.extend((!text.is_empty()).then(|| self.profile.text_label(key, text)));
        }
        for (key, id) in [(label::PID, pid), (label::TID, tid)] {
            labels.extend(id.filter(|&id| id > 0).map(|id| self.profile.number_label(key, id)));
        }
        // A tracepoint's fields, a period or a data address may come first.
        let leaf = ADDRESS.find_iter(rest).last().map_or(rest, |address| &rest[address.start()..]);
        self.heading = Some(Heading {
            labels: self.profile.labels.intern(&labels),
            event,
            time: field("time").and_then(nanoseconds),
            period: number("period").unwrap_or(1),
            leaf: self.frame(leaf),
        });
        Ok(())
    }

    /// `ADDRESS SYMBOL+OFFSET (FILE)`, of which only the address is always there.
    fn frame(&mut self, line: &str) -> Option<LocationId> {
        if let Some(&known) = self.by_line.get(line) {
            return Some(known);
        }
        let (address, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        u64::from_str_radix(address, 16).ok()?;
        let rest = format!(" {}", rest.trim_start()).replace(" (deleted))", ")");
        let file_at = [" (/", " (["].iter().filter_map(|start| rest.find(start)).min();
        let file_at = file_at.or_else(|| rest.rfind(" (")).filter(|_| rest.ends_with(')'));
        let (symbol, file) =
            file_at.map_or((&*rest, ""), |at| (&rest[..at], &rest[at + 2..rest.len() - 1]));
        let symbol = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name).trim();
        let file = if ["inlined", "[unknown]"].contains(&file) { "" } else { file };
        let name = match (symbol, file.rsplit('/').next().unwrap_or(file)) {
            ("" | "[unknown]", "") => "[unknown]".into(),
            ("" | "[unknown]", base) => format!("[{}]", base.trim_matches(['[', ']'])),
            _ => symbol.to_owned(),
        };
        let Self { profile, locations, mappings, .. } = self;
        let location = *locations.entry((name, file.into())).or_insert_with_key(|(name, file)| {
            let location = profile.named_location(name);
            profile.locations[location].mapping = (!file.is_empty()).then(|| {
                *mappings.entry(file.clone()).or_insert_with(|| {
                    let file = profile.strings.intern(file);
                    profile.mappings.push(Mapping {
                        file,
                        has_functions: true,
                        ..Mapping::default()
                    })
                })
            });
            location
        });
        if self.by_line.len() == 1 << 16 {
            self.by_line.clear();
        }
        self.by_line.extend((line.len() < 1024).then(|| (line.to_owned(), location)));
        Some(location)
    }

    fn end_sample(&mut self) -> Result<()> {
        let Some(Heading { labels, event, time, period, leaf }) = self.heading.take() else {
            return Ok(());
        };
        self.stack.extend(leaf.filter(|_| self.stack.is_empty()));
        let stack = self.profile.stacks.intern(&self.stack);
        self.stack.clear();
        let row = self.rows.insert_full(Sample { stack, labels, ..Sample::default() }).0 as u32;
        self.lacks_times |= time.is_none();
        self.events[event].push(Timed { row, start: time.unwrap_or(0), length: 0, amount: period });
        ensure!(
            self.events[event].len().max(self.locations.len()) < MAX_TABLE_ROWS,
            "there are more samples or names than the limit of {MAX_TABLE_ROWS}"
        );
        ensure!(
            self.profile.stacks.item_count() < MAX_PERF_FRAMES,
            "the distinct stacks have more than the limit of {MAX_PERF_FRAMES} frames"
        );
        Ok(())
    }

    fn finish(self) -> Result<Profile> {
        let Self { mut profile, events, lacks_times, rows, first_names, .. } = self;
        ensure!(!rows.is_empty(), "the profile is empty: it has no samples");
        let type_of = |(event, has_periods): &(String, bool)| match sample_type(event) {
            (name, _) if name == CPU.0 && !has_periods => ("cpu_clock".into(), SAMPLES.1),
            kind => kind,
        };
        let mut types: Vec<_> = events.keys().map(type_of).collect();
        tell_apart(&mut types);
        let main = main_event(&types);
        let types =
            std::iter::once(SAMPLES).chain(types.iter().map(|(name, unit)| (&**name, *unit)));
        profile.sample_types = types.map(|(name, unit)| profile.value_type(name, unit)).collect();
        profile.period_type = Some(profile.sample_types[1 + main]);
        profile.default_sample_type = profile.sample_types[1 + main].name;
        profile.values = vec![0; rows.len() * profile.sample_types.len()];
        profile.samples = rows.into_iter().collect();
        name_early_samples(&mut profile, &first_names);

        let starts = || events.values().flatten().map(|timed| timed.start);
        let (first, last) = (starts().min().unwrap_or(0), starts().max().unwrap_or(0));
        let counts = events[main].iter().map(|&timed| Timed { amount: 1, ..timed }).collect();
        for (column, mut times) in std::iter::once(counts).chain(events.into_values()).enumerate() {
            let total = times.iter().try_fold(0i64, |sum, it: &Timed| sum.checked_add(it.amount));
            total.context("its periods add up to more than can be counted")?;
            times.iter_mut().for_each(|timed| timed.start -= first);
            profile.replace_column(column, times);
        }
        profile.period = profile.total(1 + main) / profile.total(0).max(1);
        if !lacks_times {
            profile.duration_nanos = (last - first).saturating_add(1000);
        }
        if lacks_times || profile.times.count() > MAX_TIMES {
            profile.times.clear();
        }
        Ok(profile)
    }
}

/// Those that came before any of their process's main thread have no `process` yet.
fn name_early_samples(profile: &mut Profile, names: &HashMap<i64, String>) {
    for row in 0..profile.samples.len() {
        let labels = profile.samples[row].labels;
        let name = profile.label(labels, label::PID).and_then(|pid| names.get(&pid.number));
        let is_unnamed = profile.label(labels, label::PROCESS).is_none();
        if let Some(name) = name.filter(|name| is_unnamed && !name.is_empty()) {
            let named =
                [&[profile.text_label(label::PROCESS, name)], &profile.labels[labels]].concat();
            profile.samples[row].labels = profile.labels.intern(&named);
        }
    }
}

/// From seconds with six or nine decimals.
fn nanoseconds(seconds: &str) -> Option<i64> {
    let (whole, fraction) = seconds.split_once('.')?;
    let fraction: i64 = format!("{fraction:0<9.9}").parse().ok()?;
    whole.parse::<i64>().ok()?.checked_mul(SECOND as i64)?.checked_add(fraction)
}
