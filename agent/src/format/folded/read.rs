//! Folded text into the model, as scripts write it and editors save it.

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;

use super::{GAP, NO_STACK};
use crate::limits::profiles::{MAX_STACK_DEPTH, MAX_TABLE_ROWS};
use crate::profile::contract::THOUSANDTHS;
use crate::profile::contract::sample_type::SAMPLES;
use crate::profile::ops::Gap;
use crate::profile::{LocationId, Profile, Sample};

/// Values are whole numbers, so a file with fractions is counted in thousandths.
const THOUSAND: i64 = 1000;

/// One sample for each line, with the sample type `samples`.
pub fn read(bytes: &[u8]) -> Result<Profile> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut reader = Reader::default();
    let mut fractional = false;
    let mut with_two_counts = 0;
    let mut counts = Vec::new();
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let line = line.trim();
        if line.is_empty() || line == "#" || line.starts_with("# ") {
            continue;
        }
        // py-spy writes a count alone for an empty stack.
        let alone = || Some(("", Count { whole: line.parse().ok()?, thousandths: 0 }));
        let Some((stack, count)) = split_count(line).or_else(alone) else {
            if line.starts_with('#') {
                continue;
            }
            bail!(
                "line {} is not a folded stack such as `main;parse 12`: it ends in {:?}, not a count",
                index + 1,
                ending(line)
            );
        };
        if let Some(gap) = gap_in(stack).filter(|_| count.whole == 0) {
            reader.profile.add_gap(gap.from, gap.to);
            continue;
        }
        reader.add(stack).with_context(|| format!("line {}", index + 1))?;
        fractional |= count.thousandths != 0;
        with_two_counts += usize::from(split_count(stack).is_some());
        counts.push(count);
    }
    ensure!(!counts.is_empty(), "the profile is empty: no line holds a stack");
    ensure!(
        with_two_counts < counts.len(),
        "every line ends in two numbers, as in a differential file; give one count a line, \
         and compare two files with `rootward diff`"
    );

    let mut profile = reader.profile;
    let kind = profile.value_type(SAMPLES.0, if fractional { THOUSANDTHS } else { SAMPLES.1 });
    profile.sample_types.push(kind);
    let value = |count: Count| match fractional {
        true => count.whole.checked_mul(THOUSAND)?.checked_add(count.thousandths),
        false => Some(count.whole),
    };
    let values = counts.into_iter().map(value).collect::<Option<_>>();
    profile.values = values.context("a count is too large to be held in thousandths")?;
    Ok(profile)
}

fn gap_in(stack: &str) -> Option<Gap> {
    Gap::parse(stack.strip_prefix(GAP.0)?.strip_suffix(GAP.1)?)
}

/// Both parts carry the sign.
#[derive(Clone, Copy)]
struct Count {
    whole: i64,
    thousandths: i64,
}

fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, count) = line.rsplit_once(char::is_whitespace)?;
    let count = match count.parse() {
        Ok(whole) => Count { whole, thousandths: 0 },
        Err(_) => {
            let real = count.parse().ok().filter(|real: &f64| real.abs() < i64::MAX as f64)?;
            Count {
                whole: real as i64,
                thousandths: (real.fract() * THOUSAND as f64).round() as i64,
            }
        }
    };
    Some((stack.trim_end(), count))
}

/// A line's last word, short enough to quote.
fn ending(line: &str) -> &str {
    let word = line.rsplit(char::is_whitespace).next().unwrap_or(line);
    &word[word.ceil_char_boundary(word.len().saturating_sub(40))..]
}

#[derive(Default)]
struct Reader<'a> {
    profile: Profile,
    locations: HashMap<&'a str, LocationId>,
    stack: Vec<LocationId>,
}

impl<'a> Reader<'a> {
    fn add(&mut self, frames: &'a str) -> Result<()> {
        let Self { profile, locations, stack } = self;
        stack.clear();
        if frames != NO_STACK {
            for name in frames.rsplit(';').map(str::trim).filter(|name| !name.is_empty()) {
                ensure!(
                    stack.len() < MAX_STACK_DEPTH,
                    "its stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
                );
                stack.push(*locations.entry(name).or_insert_with(|| profile.named_location(name)));
            }
        }
        let rows = profile.samples.len().max(locations.len());
        ensure!(
            rows < MAX_TABLE_ROWS,
            "there are more lines or names than the limit of {MAX_TABLE_ROWS}"
        );
        profile.samples.push(Sample { stack: profile.stacks.intern(stack), ..Sample::default() });
        Ok(())
    }
}
