//! pprof's `drop_frames` and `keep_frames`, by which a profile hides its allocator or its sampler.

use std::borrow::Cow;

use anyhow::{Context, Result};
use regex::Regex;

use crate::profile::{Id, Line, LocationId, Profile, Sample, StringId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dropped {
    Nothing,
    /// Only calls that were inlined at the location.
    Inlined,
    All,
}

impl Profile {
    /// What tells the frames to drop, if the profile asks for any.
    pub fn frames_to_drop(&self) -> Result<Option<impl Fn(&str) -> bool + use<>>> {
        let compile = |pattern: StringId, field: &str| {
            let pattern = Some(&self.strings[pattern]).filter(|pattern| !pattern.is_empty());
            let regex = pattern.map(|pattern| Regex::new(&format!("^({pattern})$")).ok());
            let context = || format!("its {field} is not a regular expression");
            regex.map(|regex| regex.with_context(context)).transpose()
        };
        let Some(drop) = compile(self.drop_frames, "drop_frames")? else { return Ok(None) };
        let keep = compile(self.keep_frames, "keep_frames")?;
        Ok(Some(move |name: &str| {
            let name = without_parameters(name);
            drop.is_match(name) && !keep.as_ref().is_some_and(|keep| keep.is_match(name))
        }))
    }

    /// Without those frames and all that they call. As in pprof, a pattern that is not valid drops
    /// nothing, and nor does one that matches at the root.
    pub fn pruned(&self) -> Cow<'_, Profile> {
        let Ok(Some(is_dropped)) = self.frames_to_drop() else { return Cow::Borrowed(self) };
        let is_dropped = |name: &str| !name.is_empty() && is_dropped(name);
        let functions = self.functions.iter().map(|(_, function)| &self.strings[function.name]);
        let functions: Vec<_> = functions.map(is_dropped).collect();

        let mut pruned = self.clone();
        (pruned.drop_frames, pruned.keep_frames) = Default::default();
        let prune_location = |(id, _)| {
            let lines = self.lines_of(id);
            match lines.iter().rposition(|line: &Line| functions[line.function.index()]) {
                None => Dropped::Nothing,
                Some(outermost) if outermost + 1 == lines.len() => Dropped::All,
                Some(inlined) => {
                    pruned.locations[id].lines = pruned.lines.intern(&lines[inlined + 1..]);
                    Dropped::Inlined
                }
            }
        };
        let dropped: Vec<_> = self.locations.iter().map(prune_location).collect();
        pruned.stacks = Default::default();
        let stacks =
            self.stacks.iter().map(|(_, stack)| pruned.stacks.intern(kept(stack, &dropped)));
        let stacks: Vec<_> = stacks.collect();
        for stack in pruned.samples.iter_mut().flat_map(Sample::stacks_mut) {
            *stack = stacks[stack.index()];
        }
        Cow::Owned(pruned)
    }
}

fn kept<'a>(stack: &'a [LocationId], dropped: &[Dropped]) -> &'a [LocationId] {
    let from_root = stack.iter().map(|location| dropped[location.index()]).enumerate().rev();
    let mut below_roots = from_root.skip_while(|&(_, dropped)| dropped != Dropped::Nothing);
    match below_roots.find(|&(_, dropped)| dropped != Dropped::Nothing) {
        Some((at, dropped)) => &stack[at + usize::from(dropped == Dropped::All)..],
        None => stack,
    }
}

/// pprof matches a name up to its first bracket, but for two that are a part of the name.
fn without_parameters(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let opens_parameters = |&at: &usize| {
        let (before, rest) = name.split_at(at);
        let is_call_operator = before.ends_with("operator") && rest.starts_with("()");
        !is_call_operator && !rest.starts_with("(anonymous namespace)")
    };
    name.match_indices('(').map(|(at, _)| at).find(opens_parameters).map_or(name, |at| &name[..at])
}
