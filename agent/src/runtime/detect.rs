//! Which binaries hold a runtime. Each is looked at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use super::build::{Build, Unsupported};
use super::{ByAddress, Runtime, Selection};
use crate::binary::Binary;
use crate::binary::lookup::{Dynamic, Symbols};
use crate::limits::runtimes::MAX_UNKNOWN_VERSIONS;
use crate::process::Module;

type Found = Result<(Runtime, ByAddress<Build>), &'static str>;

#[derive(Default)]
pub struct Detector {
    /// By module. An error is the incident for a runtime that cannot be read.
    known: HashMap<u64, Option<Found>>,
}

impl Detector {
    pub fn has_seen(&self, module: &Module) -> bool {
        self.known.contains_key(&module.id)
    }

    pub fn detect(&mut self, module: &Module, among: Selection) -> Option<&Found> {
        let known = self.known.entry(module.id);
        known.or_insert_with(|| detect(module.binary()?, among)).as_ref()
    }

    pub fn forget(&mut self, modules: &[u64]) {
        modules.iter().for_each(|module| drop(self.known.remove(module)));
    }
}

fn detect(binary: &Binary, among: Selection) -> Option<Found> {
    let dynamic = Dynamic::of(binary);
    let runtime = among.iter().find(|runtime| {
        let spec = runtime.spec();
        spec.marker_section.is_some_and(|name| binary.has_section(name))
            || dynamic.as_ref().is_some_and(|it| it.may_export(spec.marker_symbol))
    })?;
    Some(match (runtime.spec().describe)(binary, &Symbols::of(binary)) {
        Ok(build) => Ok((runtime, ByAddress(Arc::new(build)))),
        Err(version) => Err(incident_of(runtime, version)),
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
