//! A function's source and instructions, each row with the key of its cost. The costs themselves are
//! added by `annotate`, or by the page, whose filters change them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::machine_code::{Instruction, MachineCode, Routine};
use super::short_name::short_name;
use super::source::Sources;
use crate::profile::ops::{Frames, NameId, SourceLine, SourceLines};
use crate::profile::{Function, LocationId, Profile, StringId};

/// Lines shown around one that has a cost.
const CONTEXT: i64 = 3;
/// Two lines with a cost that are this close are shown with all that lies between.
const LONGEST_GAP: i64 = 30;

/// `C` is what a row says of its cost.
#[derive(Serialize)]
pub struct Listing<C> {
    pub files: Vec<Excerpt<C>>,
    pub code: Vec<Assembly<C>>,
    /// Why some of its machine code is not listed.
    pub code_problems: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Excerpt<C> {
    pub file: String,
    /// Why the text is missing, or may be wrong.
    pub problem: Option<String>,
    pub lines: Vec<TextRow<C>>,
}

#[derive(Serialize)]
pub struct TextRow<C> {
    pub line: i64,
    pub text: String,
    #[serde(flatten)]
    pub cost: C,
}

#[derive(Serialize)]
pub struct Assembly<C> {
    pub binary: String,
    /// The function that the listed one was inlined into.
    pub inside: Option<String>,
    pub blocks: Vec<Block<C>>,
}

/// Instructions in a row that come from one line of the function.
#[derive(Serialize)]
pub struct Block<C> {
    pub file: String,
    pub line: i64,
    pub text: String,
    pub instructions: Vec<CodeRow<C>>,
}

#[derive(Serialize)]
pub struct CodeRow<C> {
    /// In hexadecimal, as the binary's symbols have it.
    pub address: String,
    pub text: String,
    /// The function that the line calls, if this is its inlined code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined: Option<String>,
    #[serde(flatten)]
    pub cost: C,
}

/// Where a row's cost is found.
#[derive(Clone, Copy)]
pub enum CostKey {
    Line(u32),
    Instruction(u32),
}

/// By path, the ids that the listed locations give a source file.
type FileIds<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

struct Frame<'a> {
    function: &'a str,
    file: &'a str,
    line: i64,
}

pub struct Lister<'a> {
    pub profile: &'a Profile,
    pub frames: &'a Frames<'a>,
    pub lines: &'a SourceLines,
    pub code: &'a MachineCode,
    pub sources: Sources<'a>,
}

impl<'a> Lister<'a> {
    /// Lists what `function` has at `locations`. `cost` is asked for `None` where there can be none.
    pub fn list<C>(
        &mut self,
        function: NameId,
        locations: &[LocationId],
        cost: &impl Fn(Option<CostKey>) -> C,
    ) -> Listing<C> {
        let (mut by_file, mut routines) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::new());
        let (mut code_problems, mut ids, profile) = (BTreeSet::new(), FileIds::new(), self.profile);
        for &location in locations {
            for line in profile.lines_of(location) {
                let Function { file, file_id, .. } = profile.functions[line.function];
                ids.entry(&profile.strings[file]).or_default().insert(&profile.strings[file_id]);
            }
            let lines = self.lines.keys.of(location).iter().map(|&key| self.lines.get(key));
            for line in lines.filter(|line| line.function == function) {
                by_file.entry(line.file).or_default().insert(line.number);
            }
            match self.code.routine_of(location) {
                Some(Ok(routine)) => drop(routines.insert(routine, location)),
                Some(Err(problem)) => drop(code_problems.insert(problem.to_owned())),
                None => {}
            }
        }
        let excerpt = |(file, numbers)| self.excerpt(function, file, &numbers, &ids, cost);
        let files = by_file.into_iter().map(excerpt).collect();
        let code = self.code;
        let assembly = |(index, sampled): (usize, _)| {
            self.assembly(function, &code.routines[index], sampled, &ids, cost)
        };
        Listing { files, code: routines.into_iter().map(assembly).collect(), code_problems }
    }

    fn excerpt<C>(
        &mut self,
        function: NameId,
        file: StringId,
        numbers: &BTreeSet<i64>,
        ids: &FileIds,
        cost: &impl Fn(Option<CostKey>) -> C,
    ) -> Excerpt<C> {
        let name = &self.profile.strings[file];
        let at = |number| SourceLine { function, file, number };
        let first = numbers.iter().copied().find(|&number| number > 0);
        let source = match first {
            Some(_) if !name.is_empty() => self.sources.get(name, &ids[name]),
            _ => {
                Err("the profile has no lines for it: was it built with debug information?".into())
            }
        };
        let start = first.and_then(|first| self.lines.start_of_function(at(first)));
        let shown = if source.is_ok() { with_context(numbers, start) } else { numbers.clone() };
        let row = |line| {
            let text = source.as_ref().ok().and_then(|source| source.line(line));
            let key = self.lines.key(at(line)).map(CostKey::Line);
            (text.is_some() || numbers.contains(&line)).then(|| TextRow {
                line,
                text: text.unwrap_or_default(),
                cost: cost(key),
            })
        };
        let lines = shown.into_iter().filter_map(row).collect();
        let problem = match source {
            Ok(source) if source.is_newer => {
                Some("written after the profile was taken, so its lines may have moved".into())
            }
            source => source.err(),
        };
        Excerpt { file: name.into(), problem, lines }
    }

    fn assembly<C>(
        &mut self,
        function: NameId,
        routine: &Routine,
        sampled: LocationId,
        ids: &FileIds,
        cost: &impl Fn(Option<CostKey>) -> C,
    ) -> Assembly<C> {
        let name = self.frames.name(function);
        let host = self.frames.keys.of(sampled).last().filter(|&&host| host != function);
        let mut blocks = Vec::<Block<C>>::new();
        for (key, instruction) in (routine.first_key..).zip(&routine.instructions) {
            let frames = self.frames_of(instruction);
            // Another profiler may spell the routine's name otherwise than we do.
            let outermost = host.is_none().then(|| frames.len().saturating_sub(1));
            let named = || frames.iter().rposition(|frame| frame.function == name);
            let Some(depth) = outermost.or_else(named) else { continue };
            let (file, line) = frames.get(depth).map_or(("", 0), |frame| (frame.file, frame.line));
            if blocks.last().is_none_or(|block| (&*block.file, block.line) != (file, line)) {
                let source = ids.get(file).and_then(|ids| self.sources.get(file, ids).ok());
                let text = source.as_ref().and_then(|source| source.line(line));
                let text = text.unwrap_or_default().trim().into();
                blocks.push(Block { file: file.into(), line, text, instructions: Vec::new() });
            }
            let target = instruction.target.and_then(|at| frames_at(&self.code.named, at).pop());
            let row = CodeRow {
                address: format!("{:x}", instruction.address),
                text: match target {
                    Some(target) => {
                        format!("{} <{}>", instruction.text, short_name(target.function))
                    }
                    None => instruction.text.clone(),
                },
                inlined: depth
                    .checked_sub(1)
                    .map(|callee| short_name(frames[callee].function).into()),
                cost: cost(instruction.sampled.map(|_| CostKey::Instruction(key))),
            };
            blocks.last_mut().expect("a block was begun").instructions.push(row);
        }
        Assembly {
            binary: routine.binary.to_string_lossy().into(),
            inside: host.map(|&host| short_name(self.frames.name(host)).into()),
            blocks,
        }
    }

    /// Innermost first. The profile has the last word, since it may have had better symbols.
    fn frames_of(&self, instruction: &Instruction) -> Vec<Frame<'a>> {
        match instruction.sampled.map(|location| frames_at(self.profile, location)) {
            Some(frames) if !frames.is_empty() => frames,
            _ => frames_at(&self.code.named, instruction.named),
        }
    }
}

fn frames_at(profile: &Profile, location: LocationId) -> Vec<Frame<'_>> {
    let frames = profile.lines_of(location).iter().map(|line| {
        let function = &profile.functions[line.function];
        let [function, file] = [function.name, function.file].map(|text| &profile.strings[text]);
        Frame { function, file, line: line.line }
    });
    frames.collect()
}

/// The numbers of the lines to show, given those with a cost and the function's first.
fn with_context(numbers: &BTreeSet<i64>, start: Option<i64>) -> BTreeSet<i64> {
    let mut shown = numbers.clone();
    let mut previous = None;
    for &number in numbers.range(1..) {
        let start = start.filter(|&start| start <= number && previous.is_none());
        let near = previous.or(start).filter(|before| number - before <= LONGEST_GAP);
        shown.extend(start);
        shown.extend(near.unwrap_or((number - CONTEXT).max(1))..=number.saturating_add(CONTEXT));
        previous = Some(number);
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_shown_from_its_start_without_its_long_idle_stretches() {
        let shown = with_context(&[12, 30, 100].into(), Some(11));
        assert_eq!(shown, (11..=33).chain(97..=103).collect());
        let shown = with_context(&[0, 100, i64::MAX].into(), Some(5));
        assert_eq!(
            shown,
            [0, 5].into_iter().chain(97..=103).chain(i64::MAX - 3..=i64::MAX).collect()
        );
    }
}
