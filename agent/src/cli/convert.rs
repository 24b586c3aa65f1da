//! `rootward convert`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::input::{InputArgs, open, report_loss};
use super::output::OutputArgs;
use super::symbolize::SymbolArgs;
use crate::binary::Binary;
use crate::format::gzip;
use crate::format::xray::{self, Anomalies, Program};
use crate::limits::profiles::MAX_XRAY_DEPTH;
use crate::profile::Profile;
use crate::profile::ops::{Condition, LabelFilter};
use crate::symbolize::{Source, Symbolizer};

#[derive(clap::Args)]
#[command(mut_arg("paths", |output| output.required(true)))]
pub struct Args {
    /// A profile, perf.data, a URL, - for standard input, a folder of profiles, the agent's state folder, or a basic-mode XRay log
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    input: PathBuf,
    /// The program that wrote the XRay log, for its functions' names
    #[arg(long, value_name = "ELF", value_hint = clap::ValueHint::FilePath)]
    binary: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    selection: InputArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.selection.symbols = Some(args.symbols.options());
    let outputs = args.output.create()?;
    let profile = if args.binary.is_some() || is_xray_log(&args.input) {
        narrow(read_xray_log(&args)?, &args.selection.conditions)?
    } else {
        args.selection.read(&args.input)?
    };
    report_loss(&profile, args.output.sample_type.as_deref());
    outputs.into_iter().try_for_each(|output| output.write(&profile))?;
    Ok(ExitCode::SUCCESS)
}

/// A pipe cannot be read twice, so it is a log only if `--binary` says so.
fn is_xray_log(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path)
            .and_then(gzip::stream)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && xray::is_log(&start)
}

fn read_xray_log(args: &Args) -> Result<Profile> {
    let path = args.input.display();
    ensure!(!args.input.is_dir(), "--binary goes with one XRay log, and {path} is a folder");
    ensure!(
        !args.selection.selects_time(),
        "an XRay log does not say when it was taken, which --range, --since and --until need"
    );
    let binary = args.binary.as_deref().map(Binary::open_on_host).transpose()?;
    let program = binary.as_ref().map(Program::new).transpose()?;
    let read = || xray::read(gzip::stream(open(&args.input)?)?, program.as_ref());
    let (mut profile, anomalies) = read().with_context(|| format!("cannot read {path}"))?;
    match binary {
        Some(binary) => {
            warn_of_other_build(&args.input, binary.path());
            let sources = [Source::Binary(Arc::new(binary))];
            Symbolizer::new(args.symbols.options()).name_locations(
                &mut profile,
                &sources,
                &|_, _| {},
            );
            xray::keep_outermost_frames(&mut profile);
        }
        None => eprintln!("Functions are shown by number; --binary PROGRAM gives them names."),
    }
    describe(anomalies);
    Ok(profile)
}

/// Two builds can have the same calls between other names. A copy or a renamed file shows these
/// signs too, so they are no ground for a refusal.
fn warn_of_other_build(log: &Path, binary: &Path) {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let sign = if name(log)
        .strip_prefix("xray-log.")
        .is_some_and(|rest| !rest.starts_with(&(name(binary) + ".")))
    {
        "the log is named after another program than"
    } else if log.is_file() && modified(binary) > modified(log) {
        "the log is older than"
    } else {
        return;
    };
    eprintln!(
        "rootward: {sign} {}; the names are wrong unless that very build wrote it",
        binary.display()
    );
}

fn narrow(mut profile: Profile, conditions: &[Condition]) -> Result<Profile> {
    let mut filter = LabelFilter::new(conditions);
    filter.apply(&mut profile);
    filter.finish()?;
    Ok(if conditions.is_empty() { profile } else { profile.select(0..profile.samples.len()) })
}

fn describe(anomalies: Anomalies) {
    let Anomalies {
        unfinished,
        unwound,
        exits_without_entry,
        too_deep,
        stray_bytes,
        impossible_calls,
    } = anomalies;
    let past_limit = format!("Calls counted at the limit of {MAX_XRAY_DEPTH} frames");
    for (count, what) in [
        (unfinished, "Calls that never returned, timed to their thread's last record"),
        (unwound, "Calls ended by an exception or a longjmp, timed to their caller's exit"),
        (exits_without_entry, "Exits without an entry, left out"),
        (too_deep, &past_limit),
        (stray_bytes, "Bytes that make no record, left out"),
        (impossible_calls, "Distinct calls that --binary cannot make, so it may be another build"),
    ] {
        if count > 0 {
            eprintln!("{what}: {count}");
        }
    }
}
