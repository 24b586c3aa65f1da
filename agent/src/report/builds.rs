//! What each build id stands for, and when it ran.

use std::fmt;

use foldhash::HashMap;
use serde::Serialize;

use crate::profile::ops::timestamp;
use crate::profile::{Id, Profile, label};
use crate::text::printable;

#[derive(Clone, Serialize)]
pub struct Build {
    executable: String,
    /// The start of the first profile that has it and the end of the last, if they have times.
    first_seen_nanos: Option<i64>,
    last_seen_nanos: Option<i64>,
}

#[derive(Default)]
pub struct Builds(HashMap<String, Build>);

impl Builds {
    pub fn add(&mut self, profile: &Profile) {
        let mut is_used = vec![false; profile.labels.len()];
        profile.samples.iter().for_each(|sample| is_used[sample.labels.index()] = true);
        let [start, end] = [profile.time_nanos, profile.end_nanos()]
            .map(|time| (profile.time_nanos != 0).then_some(time));
        for (labels, _) in profile.labels.iter().filter(|(id, _)| is_used[id.index()]) {
            let value = |key| profile.label_values(labels, key).next();
            let Some(id) = value(label::BUILD_ID) else { continue };
            let build = self.0.entry(id.into()).or_insert_with_key(|id| {
                let file = file_name(profile, id).map(Into::into);
                let executable = value(label::EXE).or(file).or_else(|| value(label::PROCESS));
                Build {
                    executable: executable.unwrap_or_default().into(),
                    first_seen_nanos: None,
                    last_seen_nanos: None,
                }
            });
            build.first_seen_nanos = build.first_seen_nanos.into_iter().chain(start).min();
            build.last_seen_nanos = build.last_seen_nanos.max(end);
        }
    }

    pub fn get(&self, id: &str) -> Option<Build> {
        self.0.get(id).cloned()
    }
}

fn file_name<'a>(profile: &'a Profile, build_id: &str) -> Option<&'a str> {
    let build_id = profile.strings.find(build_id)?;
    let (_, mapping) = profile.mappings.iter().find(|(_, it)| it.build_id == build_id)?;
    profile.strings[mapping.file].rsplit('/').next()
}

impl fmt::Display for Build {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", printable(&self.executable))?;
        match self.first_seen_nanos.zip(self.last_seen_nanos) {
            Some((first, last)) => {
                write!(out, ", seen from {:.0} to {:.0}", timestamp(first), timestamp(last))
            }
            None => Ok(()),
        }
    }
}
