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
        sample.truncation().is_none() && self.fits(&self.steps, &sample.user_names())
    }

    fn fits(&self, steps: &[Step], names: &[&str]) -> bool {
        match steps {
            [] => true,
            [Step::Function(name, count), later @ ..] => {
                names.split_at_checked(*count).is_some_and(|(run, rest)| {
                    run.iter().all(|found| found == name) && self.fits(later, rest)
                })
            }
            [Step::Library(counts), later @ ..] => counts
                .clone()
                .filter_map(|count| names.split_at_checked(count))
                .any(|(run, rest)| {
                    !run.iter().any(|name| self.spells_out(name)) && self.fits(later, rest)
                }),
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
}
