//! Naming a profile's locations, a binary at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::budgets::{Budgets, Stop};
use super::cache::{BinaryCache, BinaryState, Key};
use super::debuginfod::Downloads;
use super::diagnostics::{Missing, Naming};
use super::file_ids::SourceIds;
use super::read_ahead::with_neighbours;
use super::resolve::DebugInfo;
use super::symbol_cache::{Detail, ProfileWriter, SymbolCache};
use super::{Options, perf_map};
use crate::binary::{Binary, DebugFiles, FileOffset};
use crate::budget::{MemoryBudget, TimeBudget, memory_limit, thread_time};
use crate::limits::binaries::{
    MAX_DWARF_TIME, MAX_NAMING_BYTES, MAX_SYMBOL_CACHE_BYTES, MAX_WINDOW_NAMING_TIME,
    NAMING_SHARE_OF_MEMORY, SYMBOLS_SHARE_OF_NAMING,
};
use crate::process::{MapVersion, PerfMaps};
use crate::profile::{Id, LinesId, Location, LocationId, Profile};

/// How often a service looks again for debug files that were lacking.
const SEARCH_INTERVAL: Duration = Duration::from_secs(60);
/// A service leaves DWARF alone for so many times as long as it took to read, if that was long.
const PAUSE_FACTOR: u32 = 100;
const LONG_READING: Duration = Duration::from_millis(250);

/// A binary with more names than this is too large for reading ahead to cover it.
const MAX_BYTES_TO_READ_AHEAD: usize = 2 << 20;

const DEFERRED: &str = "naming put off";

/// Where the names of one mapping come from.
#[derive(Clone, Debug)]
pub enum Source {
    Binary(Arc<Binary>),
    /// A debug file alone, which knows no file offsets. The mapping starts at `start` in it.
    DebugFile {
        file: Arc<Binary>,
        start: u64,
    },
    /// Generated code that [`Symbolizer::name_generated`] had no name for.
    Generated,
    Missing,
}

impl Source {
    fn binary(&self) -> Option<&Arc<Binary>> {
        if let Self::Binary(binary) = self { Some(binary) } else { None }
    }
}

/// Addresses, as their source counts them, and the locations that are at them.
type Batch = Vec<(u64, LocationId)>;

pub struct Symbolizer {
    options: Options,
    pub(super) files: Option<DebugFiles>,
    pub(super) downloads: Option<Downloads>,
    /// Bytes for reading one binary, and for all names that one profile gets.
    pub(super) budget: usize,
    pub(super) profile_budget: usize,
    /// CPU time for one profile, past which only what is remembered is used.
    pub(super) time: Option<Duration>,
    reads_dwarf: bool,
    cache: BinaryCache,
}

impl Symbolizer {
    pub fn new(options: Options) -> Self {
        let budget = (memory_limit() / NAMING_SHARE_OF_MEMORY).min(MAX_NAMING_BYTES);
        let kept = if options.is_service { MAX_SYMBOL_CACHE_BYTES.min(budget / 4) } else { 0 };
        Self {
            files: DebugFiles::new(&options.folders()).ok(),
            downloads: Downloads::start(&options),
            budget,
            profile_budget: budget,
            time: options.is_service.then_some(MAX_WINDOW_NAMING_TIME),
            reads_dwarf: true,
            cache: BinaryCache::new(kept),
            options,
        }
    }

    /// Names from symbol tables and perf maps alone, which costs little. It downloads nothing.
    pub fn without_dwarf(options: Options) -> Self {
        Self { reads_dwarf: false, downloads: None, ..Self::new(options) }
    }

    /// CPU time for each profile from now on, past which only what is remembered is used.
    pub fn limit_time(&mut self, time: Duration) {
        self.time = Some(time);
    }

    /// Gives lines to every location that has none. `sources` has one entry for each mapping.
    pub fn name_locations(
        &mut self,
        profile: &mut Profile,
        sources: &[Source],
        progress: &dyn Fn(usize, usize),
    ) -> Naming {
        let mut binaries = IndexMap::<Key, (&Arc<Binary>, Batch)>::new();
        let mut generated = Vec::new();
        let mut unknown = Batch::new();
        let unnamed = profile.locations.iter().filter(|(_, at)| at.lines == LinesId::default());
        for (id, &Location { mapping, address, .. }) in unnamed {
            let Some(mapping) = mapping else { continue };
            let distance = address.wrapping_sub(profile.mappings[mapping].start);
            let offset = distance.wrapping_add(profile.mappings[mapping].file_offset);
            let place = match &sources[mapping.index()] {
                Source::Binary(file) => file.address_of(FileOffset(offset)).map(|at| (file, at.0)),
                Source::DebugFile { file, start } => Some((file, start.wrapping_add(distance))),
                Source::Generated => {
                    let path = &profile.strings[profile.mappings[mapping].file];
                    let file = path.rsplit_once('/').map(|(_, file)| format!("[{file}]"));
                    generated.push((id, file.unwrap_or_else(|| "[jit]".into())));
                    continue;
                }
                Source::Missing => None,
            };
            match place {
                Some((file, at)) => {
                    binaries.entry(Key::of(file)).or_insert((file, vec![])).1.push((at, id))
                }
                None => unknown.push((offset, id)),
            }
        }
        self.download_for(binaries.values().map(|(binary, _)| *binary), progress);

        let source_ids = SourceIds::new(profile, sources.iter().map(Source::binary));
        let mut naming = Naming::default();
        naming.roots = source_ids.roots();
        let mut writer = ProfileWriter::new(profile, self.profile_budget, source_ids);
        let time = self.time.map(TimeBudget::new);
        let is_late = || time.as_ref().is_some_and(|time| time.check().is_none());
        let (mut done, all) = (0, binaries.values().map(|(_, batch)| batch.len()).sum());
        for (binary, batch) in binaries.into_values() {
            progress(done, all);
            done += batch.len();
            self.name_in(binary, &batch, is_late(), &mut writer, &mut naming);
            self.cache.trim();
        }
        for (id, name) in generated {
            writer.name(id, &name);
            naming.lacks(id, Missing::PerfMap);
        }
        for (offset, id) in unknown {
            writer.name_by_offset(id, offset);
            naming.lacks(id, Missing::Binary);
        }
        naming.note_failures(self.downloads.iter().flat_map(Downloads::take_failures));
        naming
    }

    /// Each batch has one process's perf maps, and addresses in its code with an id for each.
    pub fn name_generated<'a>(
        &self,
        batches: impl Iterator<Item = (&'a PerfMaps, Vec<(LocationId, u64, MapVersion)>)>,
        mut count: impl FnMut(&'static str),
    ) -> foldhash::HashMap<LocationId, Rc<str>> {
        let (memory, time) =
            (MemoryBudget::new(self.profile_budget), self.time.map(TimeBudget::new));
        let mut named = foldhash::HashMap::default();
        for (maps, batch) in batches {
            if time.as_ref().is_some_and(|time| time.check().is_none()) {
                count(DEFERRED);
                continue;
            }
            let wanted: Vec<_> =
                batch.iter().map(|&(_, address, version)| (address, version)).collect();
            let for_map = MemoryBudget::new(for_symbols(self.budget));
            for (&(id, ..), name) in batch.iter().zip(perf_map::find(maps, &wanted, &for_map)) {
                named.extend(
                    name.filter(|name| memory.take(name.len()).is_some()).map(|name| (id, name)),
                );
            }
            if memory.is_exceeded() || for_map.is_exceeded() {
                count("names over the memory budget");
            }
        }
        named
    }

    /// Waits for the debug files of `binaries`, unless this is a service.
    fn download_for<'a>(
        &mut self,
        binaries: impl Iterator<Item = &'a Arc<Binary>>,
        progress: &dyn Fn(usize, usize),
    ) {
        let Some(downloads) = self.downloads.as_mut().filter(|_| !self.options.is_service) else {
            return;
        };
        let lacking =
            binaries.filter_map(|binary| DebugInfo::find(binary, self.files.as_ref()).missing_id());
        lacking.for_each(|id| downloads.ask(&id));
        self.wait_for_downloads(progress);
    }

    /// The options' timeout is for all waits together.
    pub(super) fn wait_for_downloads(&mut self, progress: &dyn Fn(usize, usize)) {
        let start = Instant::now();
        if let Some(downloads) = self.downloads.as_ref().filter(|_| !self.options.timeout.is_zero())
        {
            downloads.wait(self.options.timeout, progress);
        }
        self.options.timeout = self.options.timeout.saturating_sub(start.elapsed());
    }

    fn name_in(
        &mut self,
        binary: &Arc<Binary>,
        batch: &Batch,
        is_late: bool,
        writer: &mut ProfileWriter,
        naming: &mut Naming,
    ) {
        let addresses = addresses_of(batch);
        let update_cache =
            AssertUnwindSafe(|| if is_late { None } else { self.update_cache(binary, &addresses) });
        // One file that trips a bug must not cost the others their names.
        let uncached = catch_unwind(update_cache).unwrap_or_else(|_| {
            *self.cache.of(binary) =
                BinaryState { stop: Some(Stop::Bug), ..BinaryState::default() };
            None
        });
        let known = self.cache.of(binary);
        if let Some(stop) = known.stop {
            naming.note_stop(binary, stop, self.budget);
        } else if uncached.is_some() {
            naming.count("DWARF put off");
        }
        let mut has_gaps = false;
        for &(address, id) in batch {
            let mut sources = uncached.iter().chain([&known.symbols]);
            let detail = sources.find_map(|cache| writer.copy(cache, address, id));
            if detail.is_none() {
                has_gaps = true;
                writer.name_by_offset(id, address);
            }
            if detail <= Some(Detail::Offset) {
                naming.lacks(id, Missing::DebugFile);
            }
        }
        if has_gaps && known.stop != Some(Stop::Bug) {
            naming.count(if is_late { DEFERRED } else { "names over the memory budget" });
        }
    }

    /// Brings the cache up to date. While the binary's DWARF is paused, gives names for this once.
    fn update_cache(&mut self, binary: &Arc<Binary>, addresses: &[u64]) -> Option<SymbolCache> {
        let known = self.cache.of(binary);
        let arrivals = self.downloads.as_ref().map_or(0, Downloads::arrivals);
        let is_search_due = (known.last_search)
            .is_some_and(|(time, seen)| seen != arrivals || time.elapsed() > SEARCH_INTERVAL);
        if !is_search_due && known.symbols.lacking(addresses).is_empty() {
            return None;
        }
        let info = DebugInfo::find(binary, self.files.as_ref());
        if info.completeness() > known.completeness {
            *known = BinaryState { completeness: info.completeness(), ..BinaryState::default() };
        }
        known.last_search = (!info.is_complete()).then(|| (Instant::now(), arrivals));
        if let Some((downloads, id)) = self.downloads.as_mut().zip(info.missing_id()) {
            downloads.ask(&id);
        }
        let mut lacking = known.symbols.lacking(addresses);
        lacking.first()?;
        let room = for_symbols(self.budget);
        if known.dwarf_paused_until.is_some_and(|end| Instant::now() < end) {
            let mut uncached = SymbolCache::default();
            info.resolve(&lacking, None, room, &mut uncached);
            return Some(uncached);
        }
        let (before, budgets) = (
            thread_time(),
            (self.reads_dwarf && known.stop.is_none())
                .then(|| Budgets::new(self.budget, MAX_DWARF_TIME)),
        );
        if self.options.is_service
            && budgets.is_some()
            && known.symbols.bytes() < MAX_BYTES_TO_READ_AHEAD
            && info.is_compressed()
        {
            lacking = known.symbols.lacking(&with_neighbours(binary, &lacking));
        }
        info.resolve(&lacking, budgets.as_ref(), room, &mut known.symbols);
        known.stop = known.stop.or_else(|| budgets?.outcome().err());
        let spent = thread_time() - before;
        let needs_pause =
            self.options.is_service && self.reads_dwarf && spent > LONG_READING && info.has_dwarf();
        known.dwarf_paused_until =
            (needs_pause && known.stop.is_none()).then(|| Instant::now() + spent * PAUSE_FACTOR);
        None
    }
}

/// The part of `budget` for the names from one symbol table or perf map.
fn for_symbols(budget: usize) -> usize {
    (budget / SYMBOLS_SHARE_OF_NAMING).max(1 << 20)
}

/// Sorted, and each once.
fn addresses_of(batch: &Batch) -> Vec<u64> {
    let mut addresses: Vec<u64> = batch.iter().map(|&(address, _)| address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}
