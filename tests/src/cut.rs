//! Cutting whole stacks as a profiler would, and scoring their repair against what they were.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::process::Command;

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

/// What became of the stacks that were cut, in numbers of samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub cut: usize,
    pub to_root: usize,
    /// Given the right callers, but not all of them.
    pub extended: usize,
    /// Given the right frames at the root, above `[truncated: middle]`. They may be `extended` too.
    pub without_middle: usize,
    /// Given a wrong frame, or not called truncated while it lacks some.
    pub wrong: usize,
    /// The right callers that were added in all, but for those above `[truncated: middle]`.
    pub callers: usize,
}

impl Score {
    /// Cuts `whole`, has `rootward repair` find the limit and mend it, and counts the outcomes.
    pub fn add(&mut self, rootward: &Path, whole: &proto::Profile, limit: usize) {
        let folder = scratch();
        let [input, output] = ["cut.pb", "repaired.pb.gz"].map(|name| folder.path().join(name));
        write_plain(&cut(whole, limit), &input);
        Command::new(rootward).arg("repair").arg(input).arg("-o").arg(&output).succeeds();
        let repaired = Profile::read(output);
        assert_eq!(repaired.samples.len(), whole.sample.len());

        // Locations keep their order and may be renumbered. The only new one is the marker.
        let old_id = |&id: &u64| whole.location.get(id as usize - 1).map(|location| location.id);
        for ((truth, raw), sample) in
            whole.sample.iter().zip(&repaired.raw.sample).zip(&repaired.samples)
        {
            let (truth, mut ids) = (&truth.location_id, raw.location_id.iter());
            let stack: Vec<_> = ids.by_ref().map_while(old_id).collect();
            let root_part: Vec<_> = ids.map(|id| old_id(id).expect("one marker")).collect();
            assert_eq!(sample.has("[truncated: middle]"), !root_part.is_empty());
            let is_right = truth.strip_prefix(&stack[..]).is_some_and(|rest| {
                let is_marked = sample.label("stack") == "truncated";
                rest.ends_with(&root_part) && (rest.is_empty() || is_marked)
            });
            self.cut += usize::from(truth.len() > limit);
            if !is_right {
                self.wrong += 1;
                continue;
            }
            self.without_middle += usize::from(!root_part.is_empty());
            if stack.len() > limit {
                *if stack == *truth { &mut self.to_root } else { &mut self.extended } += 1;
                self.callers += stack.len() - limit;
            }
        }
    }

    /// As a percentage of the stacks that were cut.
    pub fn share(&self, count: usize) -> f64 {
        100.0 * count as f64 / self.cut as f64
    }
}
