//! `-o FILE`, for every subcommand that writes a profile. The extension picks the format.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::destination::{Destination, Destinations, Earlier, STDOUT};
use crate::binary::Root;
use crate::format::{firefox, folded, gzip, pprof, speedscope};
use crate::profile::Profile;
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::profile::ops::check_labels_exist;
use crate::report::{SourceMap, page, svg};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct OutputArgs {
    /// Write a file; the extension picks the format: .pb.gz, .folded, .svg, .html, .firefox.json[.gz] or .speedscope.json. `-` is standard output (repeatable)
    #[arg(short = 'o', long = "output", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub paths: Vec<PathBuf>,
    /// The format of `-o -`, and of a file whose extension names none [default for `-`: pprof]
    #[arg(long, value_name = "NAME", ignore_case = true, requires = "paths")]
    format: Option<Format>,
    /// The sample type to show, such as cpu or off_cpu; pprof and the page keep the others too
    #[arg(long = "type", value_name = "NAME")]
    pub sample_type: Option<String>,
    /// Start each stack of a flame graph or of folded text with this label, such as process or thread (repeatable)
    #[arg(long, value_name = "LABEL", value_delimiter = ',', requires = "paths")]
    root_by: Vec<String>,
    #[command(flatten)]
    pub page: PageArgs,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct PageArgs {
    /// Leave source text and machine code out of an .html page
    #[arg(long)]
    pub no_source: bool,
    /// Look in the folder TO for source files that were built in FROM (repeatable)
    #[arg(long = "source-map", value_name = "FROM=TO")]
    pub source_maps: Vec<SourceMap>,
}

impl PageArgs {
    pub fn options(&self, title: String, root_by: &[String]) -> page::Options {
        let Self { no_source, source_maps } = self.clone();
        page::Options {
            title,
            no_source,
            source_maps,
            root_by: root_by.into(),
            ..Default::default()
        }
    }
}

impl OutputArgs {
    /// For a command that reads profiles. Fails now, rather than after the work, if a file cannot
    /// be written.
    pub fn create(&self) -> Result<Vec<Output>> {
        // A profile may be this run's input, or the only copy of a recording.
        let earlier = |format| match format {
            Format::Pprof | Format::Folded | Format::Page => Earlier::Keep,
            _ => Earlier::Replace,
        };
        self.create_among(&mut Destinations::default(), earlier)
    }

    pub fn create_among(
        &self,
        destinations: &mut Destinations,
        earlier: impl Fn(Format) -> Earlier,
    ) -> Result<Vec<Output>> {
        let create = |path: &PathBuf| {
            let format = self.format_of(path)?;
            ensure!(
                !(path == STDOUT && format == Format::Pprof && io::stdout().is_terminal()),
                "pprof is not for a terminal: redirect it, or give --format folded"
            );
            let destination = destinations.add(path, earlier(format))?;
            Ok(Output { destination, format, args: self.clone() })
        };
        let outputs: Vec<_> = self.paths.iter().map(create).collect::<Result<_>>()?;
        ensure!(
            self.format.is_none_or(|asked| outputs.iter().any(|output| output.format == asked)),
            "--format applies to no output: the extension of each names another"
        );
        Ok(outputs)
    }

    fn format_of(&self, path: &Path) -> Result<Format> {
        let for_stdout = (path == STDOUT).then_some(Format::Pprof);
        Format::of(path).or(self.format).or(for_stdout).with_context(|| {
            format!(
                "cannot tell which format to write to {}: end its name in .pb.gz, .folded, .svg, \
                 .html, .firefox.json or .speedscope.json, or give --format",
                path.display()
            )
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Pprof,
    Folded,
    Svg,
    #[value(name = "html")]
    Page,
    Firefox,
    Speedscope,
}

impl Format {
    const EXTENSIONS: [(&str, Self); 10] = [
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".prof", Self::Pprof),
        (".folded", Self::Folded),
        (".svg", Self::Svg),
        (".html", Self::Page),
        (".firefox.json", Self::Firefox),
        (".firefox.json.gz", Self::Firefox),
        (".speedscope.json", Self::Speedscope),
        (".speedscope.json.gz", Self::Speedscope),
    ];

    fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let found = Self::EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|&(_, format)| format)
    }
}

/// A file that is ready to be written, or standard output.
pub struct Output {
    destination: Destination,
    format: Format,
    args: OutputArgs,
}

impl Output {
    pub fn path(&self) -> Option<&Path> {
        self.destination.path()
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn write(&self, profile: &Profile) -> Result<()> {
        self.write_recording(profile, &[])
    }

    /// A page takes source from `roots`, whose processes may have gone.
    pub fn write_recording(&self, profile: &Profile, roots: &[Arc<Root>]) -> Result<()> {
        let Self { destination, format, args } = self;
        let asked = args.sample_type.as_deref();
        let path = self.path().unwrap_or("the profile".as_ref());
        let title = path.file_stem().context("a file has a name")?.to_string_lossy().into_owned();
        let profile = &*match format {
            Format::Pprof => profile.with_type(asked)?,
            _ => profile.for_report(asked)?,
        };
        // A recording is not to be lost for a label that no sample turned out to have.
        if let Err(absent) = check_labels_exist(&args.root_by, &[profile]) {
            let _ = writeln!(io::stderr(), "rootward: --root-by: {absent}");
        }
        destination.write(|out| match format {
            Format::Pprof if asked.is_none() => Ok(gzip::write_quickly(&pprof::encode(profile), out)?),
            Format::Pprof => {
                let default_sample_type = profile.sample_types[profile.choose_column(asked)?].name;
                let profile = Profile { default_sample_type, ..profile.clone() };
                Ok(gzip::write_quickly(&pprof::encode(&profile), out)?)
            }
            Format::Folded => Ok(folded::write(&profile.rooted_by(&args.root_by), folded_column(profile, asked)?, out)?),
            Format::Svg => svg::write(&profile.rooted_by(&args.root_by), profile.choose_column(asked)?, &title, out),
            Format::Firefox | Format::Speedscope => {
                let export = if *format == Format::Firefox { firefox::write } else { speedscope::write };
                let profile = profile.rooted_by(&args.root_by);
                let title = title.split('.').next().unwrap_or_default();
                if !path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
                    return export(&profile, asked, title, out);
                }
                let mut plain = Vec::new();
                export(&profile, asked, title, &mut plain)?;
                Ok(out.write_all(&gzip::deflate(&plain))?)
            }
            Format::Page => {
                let column = asked.map(|_| profile.choose_column(asked)).transpose()?;
                let options = page::Options { column, roots: roots.to_vec(), ..args.page.options(title, &args.root_by) };
                if page::write(profile, &options, out)? {
                    // `record` must not fail because its terminal has hung up.
                    let _ = writeln!(
                        io::stderr(),
                        "rootward: {} holds source text and machine code; --no-source leaves them out",
                        path.display()
                    );
                }
                Ok(())
            }
        })
    }
}

/// Prints a result to standard output, as JSON or else as `write_text` has it.
pub fn print(
    result: &impl serde::Serialize,
    as_json: bool,
    write_text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if as_json {
        serde_json::to_writer_pretty(&mut out, result).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        write_text(&mut out)?;
    }
    Ok(out.flush()?)
}

/// Folded text has no units, and its readers take the numbers of a CPU profile for samples.
fn folded_column(profile: &Profile, asked: Option<&str>) -> Result<usize> {
    let column = profile.choose_column(asked)?;
    let is_default_cpu = asked.is_none() && profile.column(CPU.0) == Some(column);
    Ok(profile.column(SAMPLES.0).filter(|_| is_default_cpu).unwrap_or(column))
}
