//! What `rootward annotate` shows: one function's cost by line and by instruction.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;

use super::listing::{Assembly, Block, CostKey, Excerpt, Lister, Listing};
use super::lookup::find_function;
use super::loss::describe_loss;
use super::machine_code::MachineCode;
use super::provenance::Provenance;
use super::source::{Audience, SourceMap, Sources};
use crate::binary::Binary;
use crate::limits::reports::FUNCTION_CODE_BYTES;
use crate::profile::Profile;
use crate::profile::ops::{Cost, Frames, Loss, SourceLines};
use crate::text::{cost_cells, percent, printable, quantity, write_table};

#[derive(clap::Args)]
pub struct Request {
    /// The function's name, or enough of it to tell it from the others
    function: String,
    /// List its instructions, under the source lines that they come from
    #[arg(long)]
    asm: bool,
    /// The sample type to show, such as cpu, off_cpu or alloc_space
    #[arg(long = "type", value_name = "NAME")]
    sample_type: Option<String>,
    /// Look in the folder TO for source files that were built in FROM (repeatable)
    #[arg(long = "source-map", value_name = "FROM=TO")]
    source_maps: Vec<SourceMap>,
    /// Take instructions from this program or library, if it is not where the profile says (repeatable)
    #[arg(long = "binary", value_name = "FILE", requires = "asm")]
    binaries: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct Annotation {
    #[serde(rename = "type")]
    sample_type: String,
    unit: String,
    /// What the shares are shares of.
    whole: i64,
    function: String,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    loss: Loss,
    #[serde(flatten)]
    listing: Listing<Cost>,
}

impl Annotation {
    pub fn new(profile: &Profile, request: &Request) -> Result<Self> {
        let profile = &*profile.for_report(request.sample_type.as_deref())?;
        let column = profile.choose_column(request.sample_type.as_deref())?;
        let (frames, weights) = (Frames::new(profile), profile.stack_weights(column));
        let costs = frames.keys.costs(profile, &weights);
        let function = find_function(&frames, &costs, &request.function)?;
        let mut locations = profile.used_locations(&weights);
        locations.retain(|&location| frames.keys.of(location).contains(&function));

        let provenance = Provenance::new(profile, &[]);
        let (mut code, mut by_instruction) = (MachineCode::default(), Vec::new());
        if request.asm {
            let open = |path: &PathBuf| Binary::open_on_host(path).map(Arc::new);
            let binaries = request.binaries.iter().map(open).collect::<Result<Vec<_>>>()?;
            code = MachineCode::read(
                profile,
                locations.clone(),
                &binaries,
                &provenance,
                FUNCTION_CODE_BYTES,
            );
            by_instruction = code.keys(profile).costs(profile, &weights);
        }
        let lines = SourceLines::new(profile, &frames);
        let by_line = lines.keys.costs(profile, &weights);
        let sources = Sources::new(&provenance, &request.source_maps, Audience::User);
        let mut lister = Lister { profile, frames: &frames, lines: &lines, code: &code, sources };
        let listing = lister.list(function, &locations, &|key| match key {
            Some(CostKey::Line(key)) => by_line[key as usize],
            Some(CostKey::Instruction(key)) => by_instruction[key as usize],
            None => Cost::default(),
        });
        let name = frames.name(function);
        if let (true, Some(problem)) = (listing.code.is_empty(), listing.code_problems.first()) {
            bail!("no machine code for {}: {}", printable(name), printable(problem));
        }
        let (sample_type, unit) = profile.type_of(column);
        Ok(Self {
            sample_type: sample_type.into(),
            unit: unit.into(),
            whole: profile.whole(column),
            function: name.into(),
            cost: costs[function as usize],
            loss: profile.loss(column),
            listing,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let share =
            |cost| format!("{} ({})", quantity(cost as f64, &self.unit), percent(cost, self.whole));
        let (own, total) = (share(self.cost.own), share(self.cost.total));
        let [function, kind] = [&self.function, &self.sample_type].map(|text| printable(text));
        writeln!(out, "{function}\n{kind}: self {own}, total {total}")?;
        for phrase in describe_loss(&self.loss, self.whole, &self.unit) {
            writeln!(out, "Of the whole profile, {phrase}")?;
        }
        let Listing { files, code, code_problems } = &self.listing;
        if code.is_empty() {
            return files.iter().try_for_each(|excerpt| self.write_excerpt(excerpt, out));
        }
        code.iter().try_for_each(|assembly| self.write_assembly(assembly, out))?;
        for Excerpt { file, problem, .. } in files {
            problem.iter().try_for_each(|problem| write_heading(file, Some(problem), out))?;
        }
        let mut problems = code_problems.iter().map(|problem| printable(problem));
        problems.try_for_each(|problem| writeln!(out, "\nSome code is not listed: {problem}"))
    }

    fn write_excerpt(&self, excerpt: &Excerpt<Cost>, out: &mut dyn Write) -> io::Result<()> {
        write_heading(&excerpt.file, excerpt.problem.as_ref(), out)?;
        let mut rows = Vec::new();
        for run in excerpt.lines.chunk_by(|above, below| above.line.abs_diff(below.line) == 1) {
            if !rows.is_empty() && !run.iter().all(|row| row.text.is_empty()) {
                rows.push(self.row(Cost::default(), "…".into(), String::new()));
            }
            let number = |line| if line == 0 { "?".into() } else { format!("{line}") };
            rows.extend(
                run.iter().map(|row| self.row(row.cost, number(row.line), row.text.clone())),
            );
        }
        write_table(&["self", "%", "total", "%", "line", ""], rows, out)
    }

    fn write_assembly(&self, assembly: &Assembly<Cost>, out: &mut dyn Write) -> io::Result<()> {
        let inside = assembly.inside.as_ref().map(|host| format!("inlined into {host}"));
        write_heading(&assembly.binary, inside.as_ref(), out)?;
        let mut rows = Vec::new();
        for Block { file, line, text, instructions } in &assembly.blocks {
            if let Some(file) = Path::new(file).file_name() {
                let heading = format!("{}:{line}  {text}", file.display());
                rows.push(self.row(Cost::default(), String::new(), heading));
            }
            for each in instructions {
                let text = match &each.inlined {
                    Some(callee) => format!("    {:40} ; {callee}", each.text),
                    None => format!("    {}", each.text),
                };
                rows.push(self.row(each.cost, each.address.clone(), text));
            }
        }
        write_table(&["self", "%", "total", "%", "address", ""], rows, out)
    }

    fn row(&self, cost: Cost, place: String, text: String) -> Vec<String> {
        let cells = |cost| cost_cells(cost, self.whole, &self.unit);
        [cells(cost.own), cells(cost.total), [place, text]].concat()
    }
}

fn write_heading(file: &str, remark: Option<&String>, out: &mut dyn Write) -> io::Result<()> {
    let parts = [file].into_iter().chain(remark.map(String::as_str));
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    writeln!(out, "\n{}", printable(&parts.join(": ")))
}
