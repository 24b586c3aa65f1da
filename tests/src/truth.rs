//! The stack that a workload is known to have.

use std::ops::RangeInclusive;

use crate::Sample;

/// A stack from its root down to some function. Whatever that function calls is accepted.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Function(String, usize),
    /// Frames whose number and names depend on the system's libraries and their debug files.
    Library(RangeInclusive<usize>),
}

/// How much of a truth a stack must have.
#[derive(Clone, Copy)]
enum Extent {
    All,
    Start,
}

impl Truth {
    /// Starts at the root frame `name`.
    pub fn root(name: &str) -> Self {
        Self::default().then([name])
    }

    /// A C program's main thread, down to `main`.
    pub fn main() -> Self {
        Self::root("_start").library(1..=3).then(["main"])
    }

    /// A thread that `pthread_create` started, down to the caller of its start function.
    pub fn thread() -> Self {
        Self::default().library(2..=2)
    }

    /// Each of these calls the next.
    pub fn then<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        names.into_iter().fold(self, |truth, name| truth.times(name, 1))
    }

    /// Exactly `count` frames of one function.
    pub fn times(mut self, name: &str, count: usize) -> Self {
        self.steps.push(Step::Function(name.to_owned(), count));
        self
    }

    /// Some frames of libc or a runtime. They may have any name that the truth does not spell out.
    pub fn library(mut self, frames: RangeInclusive<usize>) -> Self {
        self.steps.push(Step::Library(frames));
        self
    }

    /// Whether the sample has these frames, whatever its label says.
    pub fn matches(&self, sample: &Sample) -> bool {
        sample.truncation().is_none() && self.fits(&self.steps, &sample.user_names(), Extent::All)
    }

    /// Whether a sample claims to reach its root, is in a function that `truths` name, and has
    /// callers that none of them allows. `truths` must hold every way to their functions.
    pub fn is_contradicted(truths: &[&Self], sample: &Sample) -> bool {
        if sample.label("stack") == "truncated" && sample.truncation().is_some() {
            return false;
        }
        if truths.iter().filter_map(|truth| truth.innermost()).any(|name| sample.has(name)) {
            return !truths.iter().any(|truth| truth.matches(sample));
        }
        // It was taken on the way there or back. Other programs have a `main` and a `_start` too.
        let names = sample.user_names();
        let is_named = |name: &&str| {
            !["main", "_start"].contains(name) && truths.iter().any(|truth| truth.spells_out(name))
        };
        names.iter().rposition(is_named).is_some_and(|last| {
            !truths.iter().any(|truth| truth.fits(&truth.steps, &names[..=last], Extent::Start))
        })
    }

    fn innermost(&self) -> Option<&str> {
        self.steps.iter().rev().find_map(|step| match step {
            Step::Function(name, _) => Some(name.as_str()),
            Step::Library(_) => None,
        })
    }

    fn fits(&self, steps: &[Step], names: &[&str], extent: Extent) -> bool {
        let split = |count: usize| match extent {
            Extent::All => names.split_at_checked(count),
            Extent::Start => Some(names.split_at(count.min(names.len()))),
        };
        match steps {
            [] => true,
            [Step::Function(name, count), later @ ..] => {
                split(*count).is_some_and(|(run, rest)| {
                    run.iter().all(|found| found == name) && self.fits(later, rest, extent)
                })
            }
            [Step::Library(counts), later @ ..] => {
                counts.clone().filter_map(split).any(|(run, rest)| {
                    !run.iter().any(|name| self.spells_out(name)) && self.fits(later, rest, extent)
                })
            }
        }
    }

    fn spells_out(&self, name: &str) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Function(known, _) if known == name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Frame;

    fn sample(stack: &str) -> Sample {
        let frames =
            stack.split(';').map(|name| Frame { name: name.to_owned(), ..Frame::default() }.into());
        Sample { frames: frames.collect(), values: vec![1], labels: Default::default() }
    }

    #[test]
    fn only_the_true_stack_matches() {
        let truth = Truth::main().times("descend", 2).then(["burn"]);
        assert!(truth.matches(&sample("_start;libc;main;descend;descend;burn")));
        assert!(truth.matches(&sample("_start;libc;libc;main;descend;descend;burn;clock_gettime")));
        for wrong in [
            "_start;libc;main;descend;burn",
            "_start;libc;main;descend;descend;descend;burn",
            "_start;libc;main;descend;descend",
            "_start;main;descend;descend;burn",
            "_start;libc;main;main;descend;descend;burn",
            "libc;main;descend;descend;burn",
        ] {
            assert!(!truth.matches(&sample(wrong)), "{wrong}");
        }
        assert!(
            !Truth::thread()
                .then(["work"])
                .matches(&sample("[truncated: depth];start_thread;work"))
        );
    }

    #[test]
    fn a_stack_is_wrong_unless_it_is_true_as_far_as_it_goes_or_admits_to_being_cut() {
        let left = Truth::main().then(["left"]).times("descend", 2).then(["burn"]);
        let right = Truth::main().then(["right", "burn"]);
        for (label, stack, is_wrong) in [
            ("whole", "_start;libc;main;left;descend;descend;burn", false),
            ("whole", "_start;libc;main;right;burn;clock_gettime", false),
            ("whole", "_start;libc;main;left;descend;resolve", false),
            ("whole", "sh+0x10;libc;main;parse", false),
            ("truncated", "[truncated: max depth];descend;burn", false),
            ("whole", "[truncated: max depth];descend;burn", true),
            ("whole", "descend;burn", true),
            ("whole", "_start;libc;main;burn", true),
            ("whole", "_start;libc;main;decoy;right;burn", true),
            ("whole", "_start;libc;main;descend", true),
            ("whole", "_start;libc;main;left;descend;descend;descend", true),
            ("repaired", "_start;libc;main;right;descend;descend;burn", true),
        ] {
            let labels = [("stack".to_owned(), label.to_owned())].into();
            let sample = Sample { labels, ..sample(stack) };
            assert_eq!(Truth::is_contradicted(&[&left, &right], &sample), is_wrong, "{stack}");
        }
    }
}
