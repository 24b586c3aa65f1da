//! Benchmark: `report`, `annotate` and `merge` beside `go tool pprof`, and the page in Chromium.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rootward_tests::Crafted;
use xshell::cmd;

use super::measure::{Cost, measure, median, table};
use crate::setup;
use crate::workspace::{root, shell};

const SAMPLES: usize = 1_000_000;
const PAGE_STACKS: usize = 100_000;

/// The made-up program has so many layers of functions, each of which calls into the next.
const LAYERS: usize = 40;
const FUNCTIONS_PER_LAYER: usize = 128;
const CALLS_PER_FUNCTION: usize = 8;
const ANNOTATED: &str = "app::layer0::function0";

pub fn run(rootward: &Path) -> Result<String> {
    setup::program_or_package("go", "golang-go")?;
    setup::browser()?;
    let folder = tempfile::tempdir()?;
    let shell = shell()?;
    let lines = LAYERS * FUNCTIONS_PER_LAYER * CALLS_PER_FUNCTION;
    shell
        .write_file(folder.path().join("app.c"), "    result += call(argument);\n".repeat(lines))?;
    let [small, large] = [PAGE_STACKS, SAMPLES].map(|samples| profile(folder.path(), samples));
    Ok(format!(
        "## Reading profiles\n\n\
         The profiles are made up: every sample has a stack of its own, of 20 to {LAYERS} locations \
         among {} functions. `merge` adds a profile to itself. Times are wall-clock.\n\n{}\n\
         The page, in headless Chromium without a GPU, from opening the file or clicking a frame \
         to the painted graph:\n\n{}",
        LAYERS * FUNCTIONS_PER_LAYER,
        commands(rootward, &small, &large)?,
        pages(rootward, [(PAGE_STACKS, &small), (SAMPLES, &large)])?
    ))
}

fn commands(rootward: &Path, small: &Path, large: &Path) -> Result<String> {
    let shell = shell()?;
    // The tool itself, so that neither its first build nor the `go` command is timed.
    let pprof = cmd!(shell, "go tool -n pprof").read()?;
    let (sum, list) = (large.with_file_name("sum.pb.gz"), format!("-list=^{ANNOTATED}$"));
    let sum = &*sum.to_string_lossy();
    let jobs: [(_, _, &[&str], &[&str]); 3] = [
        ("report", 1, &[], &["-top"]),
        ("annotate", 1, &[ANNOTATED], &[&list]),
        ("merge", 2, &["-o", sum], &["-proto", "-output", sum]),
    ];
    let mut rows = Vec::new();
    for (name, inputs, our_flags, their_flags) in jobs {
        let ours = |input| {
            typical(Command::new(rootward).arg(name).args(vec![input; inputs]).args(our_flags))
        };
        let (tenth, ours) = (ours(small)?, ours(large)?);
        let mut theirs = Command::new(&pprof);
        let theirs =
            measure(theirs.arg("-symbolize=none").args(their_flags).args(vec![large; inputs]))?;
        let both = |cost: Cost| format!("{:.2} s, {:.0} MiB", cost.wall_seconds, cost.peak_mib);
        rows.push(vec![
            format!("`{name}`"),
            both(ours),
            both(theirs),
            format!("{:.1} ×", theirs.wall_seconds / ours.wall_seconds),
            format!("{:.0}%", 100.0 * ours.peak_mib / theirs.peak_mib),
            both(tenth),
        ]);
    }
    let header = [
        "A million samples",
        "Rootward",
        "`go tool pprof`",
        "Speed",
        "Memory",
        "Rootward on a tenth",
    ];
    Ok(table(&header, rows))
}

/// The middle one of three runs.
fn typical(command: &mut Command) -> Result<Cost> {
    let mut costs = [measure(command)?, measure(command)?, measure(command)?];
    costs.sort_by(|a, b| a.wall_seconds.total_cmp(&b.wall_seconds));
    Ok(costs[1])
}

fn pages(rootward: &Path, profiles: [(usize, &Path); 2]) -> Result<String> {
    #[derive(serde::Deserialize)]
    struct Milliseconds {
        drawn: Vec<f64>,
        zoom: Vec<f64>,
    }
    let (shell, script) = (shell()?, root().join("tests/browser/measure.js"));
    let mut rows = Vec::new();
    for (stacks, profile) in profiles {
        let page = profile.with_extension("html");
        let writing =
            measure(Command::new(rootward).arg("merge").arg(profile).arg("-o").arg(&page))?;
        let times: Milliseconds =
            serde_json::from_str(&cmd!(shell, "node {script} flame {page}").read()?)?;
        rows.push(vec![
            stacks.to_string(),
            format!(
                "{:.1} MiB in {:.1} s",
                page.metadata()?.len() as f64 / 1048576.0,
                writing.wall_seconds
            ),
            format!("{:.0} ms", median(times.drawn)),
            format!("{:.0} ms", median(times.zoom.clone())),
            format!("{:.0} ms", times.zoom.into_iter().fold(0.0, f64::max)),
        ]);
    }
    let header = ["Distinct stacks", "Written", "Drawn", "Median zoom", "Slowest zoom"];
    Ok(table(&header, rows))
}

/// Random walks down the layers, in which a function's first calls are its likeliest.
fn profile(folder: &Path, samples: usize) -> PathBuf {
    let mut crafted =
        Crafted::create(folder.join(format!("{samples}.pb.gz")), folder.join("app.c"));
    let mut random = fastrand::Rng::with_seed(1);
    let call = |index: usize| {
        let function = index / CALLS_PER_FUNCTION;
        let (layer, number) = (function / FUNCTIONS_PER_LAYER, function % FUNCTIONS_PER_LAYER);
        let inlined =
            if index % 4 == 3 { format!("+app::helper{number}@1") } else { String::new() };
        let location = crafted
            .location(&format!("app::layer{layer}::function{number}@{}{inlined}", index + 1));
        (location, (layer + 1) * FUNCTIONS_PER_LAYER + random.usize(..FUNCTIONS_PER_LAYER))
    };
    let calls: Vec<_> = (0..LAYERS * FUNCTIONS_PER_LAYER * CALLS_PER_FUNCTION).map(call).collect();
    for _ in 0..samples {
        let (mut function, mut stack) = (0, Vec::new());
        for _ in 0..random.usize(20..=LAYERS) {
            let call = (random.u32(..).trailing_zeros() as usize).min(CALLS_PER_FUNCTION - 1);
            let (location, callee) = calls[function * CALLS_PER_FUNCTION + call];
            stack.push(location);
            function = callee;
        }
        stack.reverse();
        let thread = format!("worker-{}", random.u8(..8));
        crafted.add_leaf_first(stack, random.i64(1..4), &[("thread", &thread)]);
    }
    crafted.finish()
}
