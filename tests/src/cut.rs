//! Cutting whole stacks as a profiler would, and scoring their repair against what they were.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;

use flate2::write::GzEncoder;
use prost::Message as _;

use crate::{CommandExt as _, Profile, proto, scratch};

/// Go had itself cut the deepest stacks of this profile, so their truth is not known.
const DEEPEST_WHOLE_GO_STACK: usize = 99;

/// A real heap profile of Go's type checker, less the stacks that may not be whole.
pub fn whole_go_heap() -> proto::Profile {
    let mut profile = Profile::read(crate::data("go-types-heap.pb.gz")).raw;
    profile.sample.retain(|sample| sample.location_id.len() <= DEEPEST_WHOLE_GO_STACK);
    profile
}

/// Every stack keeps its innermost `limit` locations.
pub fn cut(whole: &proto::Profile, limit: usize) -> proto::Profile {
    let mut profile = whole.clone();
    profile.sample.iter_mut().for_each(|sample| sample.location_id.truncate(limit));
    profile
}

pub fn write_gzipped(profile: &proto::Profile, path: &Path) {
    let file = File::create(path).expect("cannot create the profile");
    let mut out = GzEncoder::new(file, flate2::Compression::default());
    let written = out.write_all(&profile.encode_to_vec()).and_then(|()| out.try_finish());
    written.expect("cannot write the profile");
}

pub fn write_plain(profile: &proto::Profile, path: &Path) {
    fs::write(path, profile.encode_to_vec()).expect("cannot write the profile");
}

/// What became of the stacks that were cut. All but `cut` are percentages of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub cut: usize,
    pub to_root: f64,
    /// Given the right callers, but not all of them.
    pub extended: f64,
    /// Given a wrong frame, or called repaired while it lacks some.
    pub wrong: f64,
}

/// Cuts `whole`, and has `rootward repair` find the limit and mend it.
pub fn score_repair(rootward: &Path, whole: &proto::Profile, limit: usize) -> Score {
    let folder = scratch();
    let (input, output) = (folder.path().join("cut.pb"), folder.path().join("repaired.pb.gz"));
    write_plain(&cut(whole, limit), &input);
    std::process::Command::new(rootward).arg("repair").arg(input).arg("-o").arg(&output).succeeds();
    let repaired = Profile::read(output);
    assert_eq!(repaired.samples.len(), whole.sample.len());

    // Locations keep their order and may be renumbered.
    let ids: Vec<_> = whole.location.iter().map(|location| location.id).collect();
    let mut score = Score::default();
    for ((truth, raw), sample) in
        whole.sample.iter().zip(&repaired.raw.sample).zip(&repaired.samples)
    {
        let truth = &truth.location_id;
        let stack: Vec<_> = raw.location_id.iter().map(|&id| ids[id as usize - 1]).collect();
        let claims_root = sample.label("stack") == "repaired";
        score.cut += usize::from(truth.len() > limit);
        if !truth.starts_with(&stack) || claims_root && stack.len() < truth.len() {
            score.wrong += 1.0;
        } else if stack.len() > limit {
            *if stack == *truth { &mut score.to_root } else { &mut score.extended } += 1.0;
        }
    }
    for count in [&mut score.to_root, &mut score.extended, &mut score.wrong] {
        *count *= 100.0 / score.cut as f64;
    }
    score
}
