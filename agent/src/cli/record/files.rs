//! What `record` writes. A recording cannot be made again, so no file of an earlier one is
//! replaced, and what cannot be written where it should is saved elsewhere.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cli::destination::{Destination, Destinations, Earlier, rescue};
use crate::cli::output::{Format, Output, OutputArgs};
use crate::format::pprof;
use crate::pipeline::Window;

const DEFAULT_OUTPUT: &str = "rootward.pb.gz";

pub struct Files {
    outputs: Vec<Output>,
    summary_json: Option<Destination>,
}

#[derive(Default)]
pub struct Outcome {
    pub written: Vec<(PathBuf, Format)>,
    /// Each says where the data is instead.
    pub failures: Vec<String>,
}

impl Files {
    pub fn create(args: &OutputArgs, summary_json: Option<&Path>) -> Result<Self> {
        let (mut args, mut destinations) = (args.clone(), Destinations::default());
        if args.paths.is_empty() {
            args.paths.push(DEFAULT_OUTPUT.into());
        }
        let mut outputs = args.create_among(&mut destinations, |_| Earlier::Keep)?;
        // The other formats can be made from this one, so it is the first to be safe.
        outputs.sort_by_key(|output| output.format() != Format::Pprof);
        let summary_json = summary_json.map(|path| destinations.add(path, Earlier::Keep));
        Ok(Self { outputs, summary_json: summary_json.transpose()? })
    }

    /// One file that fails does not cost the others.
    pub fn write(self, window: &Window) -> Result<Outcome> {
        let (mut outcome, mut rescued) = (Outcome::default(), None);
        for output in self.outputs {
            match output.write_recording(&window.profile, &window.naming.roots) {
                Ok(()) => {
                    outcome.written.extend(output.path().map(|path| (path.into(), output.format())))
                }
                Err(error) => {
                    let place = rescued.get_or_insert_with(|| {
                        save("profile", &pprof::encode_gzipped(&window.profile), ".pb.gz")
                    });
                    outcome.failures.push(format!("{error:#}. {place}"));
                }
            }
        }
        if let Some(destination) = self.summary_json {
            let json = serde_json::to_vec_pretty(&window.stats)?;
            if let Err(error) = destination.write(|out| Ok(out.write_all(&json)?)) {
                outcome.failures.push(format!("{error:#}. {}", save("summary", &json, ".json")));
            }
        }
        Ok(outcome)
    }
}

/// Returns a sentence that says where.
fn save(what: &str, bytes: &[u8], extension: &str) -> String {
    match rescue(bytes, extension) {
        Ok(path) => format!("The {what} is saved as {}", path.display()),
        Err(error) => format!("No temporary folder took the {what} either: {error:#}"),
    }
}
