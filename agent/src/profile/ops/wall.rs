//! Wall time: a thread is always on a CPU, waiting, or runnable but not running.

use std::borrow::Cow;

use anyhow::{Context, Result};

use crate::profile::Profile;
use crate::profile::contract::sample_type::{CPU, OFF_CPU, SCHED_DELAY, WALL};

impl Profile {
    /// With the sample type that the user `asked` for, if that is one that follows from others.
    pub fn with_type(&self, asked: Option<&str>) -> Result<Cow<'_, Profile>> {
        let asks_for_wall = asked.is_some_and(|asked| asked.eq_ignore_ascii_case(WALL.0));
        if !asks_for_wall || self.column(WALL.0).is_some() {
            return Ok(Cow::Borrowed(self));
        }
        let column =
            |part: (&str, &str)| self.column(part.0).filter(|&at| self.type_of(at) == part);
        let parts: Option<Vec<_>> = [CPU, OFF_CPU, SCHED_DELAY].into_iter().map(column).collect();
        let parts = parts.with_context(|| {
            format!(
                "wall is the sum of cpu, off_cpu and sched_delay, and the profile has {}: \
                 record with --events cpu,wait,sched",
                self.type_list()
            )
        })?;
        let mut wider = self.clone();
        wider.default_sample_type = self.sample_types[self.default_column()].name;
        let wall = wider.value_type(WALL.0, WALL.1);
        wider.sample_types.push(wall);
        wider.values.clear();
        for (_, values) in self.rows() {
            wider.values.extend_from_slice(values);
            wider.values.push(parts.iter().fold(0, |sum, &part| values[part].saturating_add(sum)));
        }
        let times: Option<Vec<_>> = parts.iter().map(|&part| self.times.of(part)).collect();
        if let Some(times) = times {
            wider.times.set(self.sample_types.len(), times.concat());
        }
        Ok(Cow::Owned(wider))
    }

    /// As every report has it: [pruned](Self::pruned), and [with that type](Self::with_type).
    pub fn for_report(&self, asked: Option<&str>) -> Result<Cow<'_, Profile>> {
        Ok(match self.with_type(asked)? {
            Cow::Borrowed(profile) => profile.pruned(),
            Cow::Owned(profile) => Cow::Owned(profile.pruned().into_owned()),
        })
    }
}
