//! Interning very many slices, on a second thread while the caller makes the next ones.
//!
//! A large table's time goes to cache misses and page faults, which take as long as making its
//! slices does.

use std::hash::Hash;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::table::{Id, Slices};

/// Fewer slices than this do not pay for a thread.
const MANY: usize = 1 << 16;

/// A batch is sent once it has this many items or slices. It should stay in a core's cache.
const BATCH_SIZE: usize = 1 << 15;
const BATCHES_IN_FLIGHT: usize = 8;

struct Batch<T> {
    items: Vec<T>,
    bounds: Vec<usize>,
}

impl<T> Batch<T> {
    fn new() -> Self {
        Self { items: Vec::with_capacity(BATCH_SIZE), bounds: vec![0] }
    }
}

enum Route<'a, I, T> {
    Direct(&'a mut Slices<I, T>),
    Batched { batch: Batch<T>, sender: SyncSender<Batch<T>>, count: usize },
}

pub struct Interner<'a, I, T>(Route<'a, I, T>);

impl<I: Id, T: Copy + Hash + Eq> Interner<'_, I, T> {
    /// The id is provisional: [`FinalIds::of`] gives the one in the table.
    #[inline]
    pub fn intern(&mut self, slice: &[T]) -> I {
        match &mut self.0 {
            Route::Direct(table) => table.intern(slice),
            Route::Batched { batch, sender, count } => {
                if (batch.items.len() + slice.len()).max(batch.bounds.len()) > BATCH_SIZE {
                    // It fails only if the other thread has panicked, which joining it passes on.
                    let _ = sender.send(std::mem::replace(batch, Batch::new()));
                }
                batch.items.extend_from_slice(slice);
                batch.bounds.push(batch.items.len());
                *count += 1;
                I::at(*count - 1)
            }
        }
    }
}

pub struct FinalIds<I>(Option<Vec<I>>);

impl<I: Id> FinalIds<I> {
    pub fn of(&self, provisional: I) -> I {
        self.0.as_ref().map_or(provisional, |ids| ids[provisional.index()])
    }
}

impl<I: Id + Send, T: Copy + Hash + Eq + Send> Slices<I, T> {
    /// Leaves the table as a call of `intern` for each slice of `make` would.
    pub fn intern_all<R>(
        &mut self,
        expected: usize,
        mut make: impl FnMut(&mut Interner<I, T>) -> R,
    ) -> (R, FinalIds<I>) {
        let batched = (expected >= MANY).then(|| self.intern_on_thread(expected, &mut make));
        batched
            .flatten()
            .unwrap_or_else(|| (make(&mut Interner(Route::Direct(self))), FinalIds(None)))
    }

    /// None, with nothing done, if no thread can be started.
    fn intern_on_thread<R>(
        &mut self,
        expected: usize,
        make: impl FnOnce(&mut Interner<I, T>) -> R,
    ) -> Option<(R, FinalIds<I>)> {
        let (sender, batches) = sync_channel::<Batch<T>>(BATCHES_IN_FLIGHT);
        let work = move || {
            let mut ids = Vec::with_capacity(expected);
            for Batch { items, bounds } in batches {
                self.intern_each(bounds.windows(2).map(|it| &items[it[0]..it[1]]), &mut ids);
            }
            ids
        };
        thread::scope(|scope| {
            let worker =
                thread::Builder::new().name("intern".into()).spawn_scoped(scope, work).ok()?;
            let mut interner = Interner(Route::Batched { batch: Batch::new(), sender, count: 0 });
            let made = make(&mut interner);
            if let Route::Batched { batch, sender, .. } = interner.0 {
                let _ = sender.send(batch);
            }
            let ids = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Some((made, FinalIds(Some(ids))))
        })
    }
}

#[test]
fn many_slices_get_the_ids_that_they_would_get_one_by_one() {
    type Table = Slices<super::StackId, u32>;
    let slice = |n: u32| vec![n % 1001; if n == 7 { 2 * BATCH_SIZE } else { n as usize % 5 }];
    let slices: Vec<_> = (0..MANY as u32).map(slice).collect();
    let (mut one_by_one, mut at_once) = (Table::default(), Table::default());
    let (provisional, ids) = at_once.intern_all(MANY, |interner| {
        slices.iter().map(|slice| interner.intern(slice)).collect::<Vec<_>>()
    });
    assert!(ids.0.is_some());
    for (slice, provisional) in slices.iter().zip(provisional) {
        assert_eq!(ids.of(provisional), one_by_one.intern(slice));
    }
    assert!(at_once.iter().eq(one_by_one.iter()));
}
