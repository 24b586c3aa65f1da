//! Judging a recording by what the workload printed of its own stacks: lines of
//! `burned SECONDS STACK`, where the stack ends at the caller of its function `burn`.

use std::collections::{BTreeMap, BTreeSet};

use rootward_tests::{Frame, Recording, Sample};

pub struct Oracle {
    /// That of the runtime's frames.
    pub mapping: &'static str,
    /// The line of `burn` that spins.
    pub spinning_line: i64,
}

impl Oracle {
    pub fn frames<'a>(&self, sample: &'a Sample) -> Vec<&'a Frame> {
        sample.frames.iter().map(|it| &**it).filter(|it| it.binary == self.mapping).collect()
    }

    /// Asserts that no whole stack under `burn` is wrong, and that 97% of those due are there.
    #[track_caller]
    pub fn assert_exact(&self, recording: &Recording, what: &str) {
        self.assert_share(0.97, recording, what);
    }

    /// The same for another share of those due.
    #[track_caller]
    pub fn assert_share(&self, share: f64, recording: &Recording, what: &str) {
        self.judge(share, recording, what, str::to_owned);
    }

    /// The same for stacks that are alike once they are normalized.
    #[track_caller]
    pub fn assert_exact_as(
        &self,
        recording: &Recording,
        what: &str,
        normalize: fn(&str) -> String,
    ) {
        self.judge(0.97, recording, what, normalize);
    }

    #[track_caller]
    fn judge(&self, share: f64, recording: &Recording, what: &str, normalize: fn(&str) -> String) {
        let mut truths = BTreeMap::<String, f64>::new();
        for line in recording.output.stdout.lines().filter_map(|it| it.strip_prefix("burned ")) {
            let (seconds, stack) = line.split_once(' ').unwrap();
            *truths.entry(normalize(stack)).or_default() += seconds.parse::<f64>().unwrap();
        }
        let (mut exact, mut marked, mut wrong) = (0, 0, BTreeSet::new());
        for sample in &recording.profile.samples {
            let frames = self.frames(sample);
            let count = sample.values[recording.profile.column("samples")];
            let burn = frames.iter().position(|frame| frame.name.ends_with("burn"));
            match burn {
                _ if !sample.is_whole() => marked += count,
                Some(burn) if !truths.contains_key(&normalize(&describe(&frames[..burn]))) => {
                    wrong.insert(describe(&frames));
                }
                Some(burn) if frames[burn].line == self.spinning_line => exact += count,
                _ => {}
            }
        }
        let context = || format!("{what}\n{}", recording.describe());
        assert!(wrong.is_empty(), "wrong stacks: {wrong:#?}\nof {truths:#?}\n{}", context());
        let due = recording.due(truths.values().sum());
        eprintln!("{what}: {exact} exact of {due:.0} due, and {marked} not whole");
        recording.assert_share_of_due(exact, share, truths.values().sum());
    }
}

pub fn describe(frames: &[&Frame]) -> String {
    let frames = frames.iter().map(|frame| format!("{}@{}:{}", frame.name, frame.file, frame.line));
    frames.collect::<Vec<_>>().join(";")
}
