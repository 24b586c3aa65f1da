//! Debug files from debuginfod servers, fetched on a thread of their own.

mod fetch;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use lru::LruCache;

use self::fetch::Fetcher;
use super::Options;
use crate::binary::BuildId;
use crate::limits::binaries::MAX_KNOWN_BINARIES;

/// A file that no server had is asked for again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
struct State {
    unfinished: usize,
    arrivals: u64,
    /// Of the download that is under way.
    bytes_done: usize,
    bytes_due: usize,
    failures: BTreeSet<String>,
    is_abandoned: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    finished_one: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Downloads {
    queue: mpsc::SyncSender<BuildId>,
    shared: Arc<Shared>,
    asked: LruCache<BuildId, Instant>,
}

impl Downloads {
    /// None unless the options name a server.
    pub fn start(options: &Options) -> Option<Self> {
        options.servers.first()?;
        let (queue, wanted) = mpsc::sync_channel(MAX_KNOWN_BINARIES);
        let shared = Arc::<Shared>::default();
        let mut fetcher = Fetcher::new(options, shared.clone());
        let thread = std::thread::Builder::new().name("debuginfod".into());
        thread.spawn(move || wanted.iter().for_each(|id| fetcher.take(&id))).ok()?;
        Some(Self {
            queue,
            shared,
            asked: LruCache::sparse(NonZeroUsize::new(MAX_KNOWN_BINARIES)?),
        })
    }

    pub fn ask(&mut self, id: &BuildId) {
        let mut state = self.shared.state();
        if self.asked.get(id).is_none_or(|asked| asked.elapsed() > RETRY_AFTER)
            && self.queue.try_send(id.clone()).is_ok()
        {
            state.unfinished += 1;
            self.asked.put(id.clone(), Instant::now());
        }
    }

    /// Changes whenever a file has arrived.
    pub fn arrivals(&self) -> u64 {
        self.shared.state().arrivals
    }

    /// `progress` is told the KiB that are done and due of the current file.
    pub fn wait(&self, timeout: Duration, progress: &dyn Fn(usize, usize)) {
        let (start, mut state) = (Instant::now(), self.shared.state());
        while state.unfinished > 0 {
            if start.elapsed() >= timeout {
                let (count, time) = (state.unfinished, humantime::format_duration(timeout));
                state.failures.insert(format!(
                    "{count} debug files had not come after {time}; --debuginfod-timeout waits longer"
                ));
                return;
            }
            progress(state.bytes_done >> 10, state.bytes_due >> 10);
            let waited = self.shared.finished_one.wait_timeout(state, Duration::from_millis(100));
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn take_failures(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.shared.state().failures)
    }
}

impl Drop for Downloads {
    fn drop(&mut self) {
        self.shared.state().is_abandoned = true;
    }
}
