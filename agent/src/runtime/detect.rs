//! Which binaries hold a runtime. Each is looked at once.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use foldhash::HashMap;

use super::build::{Build, Unsupported};
use super::{ByAddress, Runtime, Selection};
use crate::binary::Binary;
use crate::binary::lookup::{Dynamic, Symbols};
use crate::budget::{TimeBudget, thread_time};
use crate::limits::runtimes::{DETECTION_TIME_SHARE, MAX_DETECTION_TIME, MAX_UNKNOWN_VERSIONS};
use crate::process::Module;

type Found = Result<(Runtime, ByAddress<Build>), &'static str>;

const PUT_OFF: &str = "a runtime's binary had to wait";

pub struct Detector {
    /// By module. An error is the incident for a runtime that cannot be read.
    known: HashMap<u64, Option<Found>>,
    time: TimeBudget,
    has_put_off: bool,
}

impl Default for Detector {
    fn default() -> Self {
        let time = TimeBudget::refilling(MAX_DETECTION_TIME, DETECTION_TIME_SHARE);
        Self { known: HashMap::default(), time, has_put_off: false }
    }
}

impl Detector {
    pub fn has_seen(&self, module: &Module) -> bool {
        self.known.contains_key(&module.id)
    }

    pub fn detect(&mut self, module: &Module, among: Selection) -> Option<&Found> {
        let unknown = match self.known.entry(module.id) {
            Entry::Occupied(known) => return known.into_mut().as_ref(),
            Entry::Vacant(unknown) => unknown,
        };
        let marked = module.binary().and_then(|it| Some((it, by_marker(it, among)?)));
        let Some((binary, runtime)) = marked else { return unknown.insert(None).as_ref() };
        let (now, start) = (Instant::now(), thread_time());
        if self.time.is_exhausted(now) {
            self.has_put_off = true;
            return Some(&Err(PUT_OFF));
        }
        let found = match (runtime.spec().describe)(binary, &Symbols::of(binary)) {
            Ok(build) => Ok((runtime, ByAddress(Arc::new(build)))),
            Err(version) => Err(incident_of(runtime, version)),
        };
        self.time.charge(thread_time() - start, now);
        unknown.insert(Some(found)).as_ref()
    }

    /// True once, when there is time again for the binaries that had to wait.
    pub fn resumes(&mut self) -> bool {
        !self.time.is_exhausted(Instant::now()) && std::mem::take(&mut self.has_put_off)
    }

    pub fn forget(&mut self, modules: &[u64]) {
        modules.iter().for_each(|module| drop(self.known.remove(module)));
    }
}

fn by_marker(binary: &Binary, among: Selection) -> Option<Runtime> {
    let dynamic = Dynamic::of(binary);
    among.iter().find(|runtime| {
        let spec = runtime.spec();
        spec.marker_section.is_some_and(|name| binary.has_section(name))
            || dynamic.as_ref().is_some_and(|it| it.may_export(spec.marker_symbol))
    })
}

/// Incidents are kept under texts that last.
pub fn incident_of(runtime: Runtime, Unsupported(version): Unsupported) -> &'static str {
    static TEXTS: Mutex<BTreeMap<String, &'static str>> = Mutex::new(BTreeMap::new());
    let text = format!("no frames for {} {version}", runtime.name());
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    if texts.len() >= MAX_UNKNOWN_VERSIONS && !texts.contains_key(&text) {
        return "no frames for a runtime's version";
    }
    texts.entry(text).or_insert_with_key(|text| text.clone().leak())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::Fixture;
    use crate::process::Code;

    #[test]
    fn past_the_budget_a_binary_waits_until_there_is_time_again() {
        let source = "void zend_call_function(void) {}";
        let binary = Fixture::from_c(source, "-shared -Wl,--hash-style=gnu").open();
        let module = Module { id: 3, path: "php".into(), code: Code::Elf(binary) };
        let incident = |detector: &mut Detector| {
            detector.detect(&module, Selection::ALL).and_then(|found| found.clone().err())
        };
        let mut detector = Detector::default();
        detector.time.charge(100 * MAX_DETECTION_TIME, Instant::now());
        assert_eq!((incident(&mut detector), detector.resumes()), (Some(PUT_OFF), false));
        detector.time = Detector::default().time;
        assert!(detector.resumes() && !detector.resumes());
        assert_eq!(incident(&mut detector), Some("no frames for php of an unknown version"));
    }
}
