//! Entries and exits into a tree of calls, in memory that follows the tree and not the log.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::log::Record;
use crate::limits::profiles::{MAX_STACK_DEPTH, MAX_TABLE_ROWS, MAX_XRAY_DEPTH, MAX_XRAY_FRAMES};

/// All calls of one function from one stack, or the root of a thread. Callers come first.
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub caller: Option<u32>,
    pub thread: (u32, u32),
    pub function: u32,
    pub count: u64,
    pub own_ticks: u64,
}

/// Where a log is not a tidy nest of entries and exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Anomalies {
    /// Calls still open at their thread's last record, which ends them.
    pub unfinished: u64,
    /// Calls ended by the exit of a caller, as after an exception or a `longjmp`.
    pub unwound: u64,
    pub exits_without_entry: u64,
    pub too_deep: u64,
    pub stray_bytes: u64,
    /// Distinct calls that the program's code cannot make.
    pub impossible_calls: u64,
}

#[derive(Default)]
struct Thread {
    /// The root, then the open calls.
    stack: Vec<u32>,
    ticks: u64,
}

#[derive(Default)]
pub struct CallTree {
    calls: Vec<Call>,
    callees: HashMap<(u32, u32), u32>,
    frames: usize,
    /// Threads write their records in long runs, so the one at hand is kept out of the map.
    current: Thread,
    current_id: Option<(u32, u32)>,
    others: HashMap<(u32, u32), Thread>,
    anomalies: Anomalies,
}

impl CallTree {
    #[inline]
    pub fn add(&mut self, record: Record) -> Result<()> {
        if self.current_id != Some(record.thread) {
            self.switch_to(record)?;
        }
        let Thread { stack, ticks } = &mut self.current;
        let depth = stack.len() - 1;
        let top = &mut self.calls[stack[depth] as usize];
        // Counters differ a little between CPUs, so a thread's time can seem to run backwards.
        top.own_ticks += record.ticks.saturating_sub(*ticks);
        *ticks = record.ticks.max(*ticks);
        if record.is_entry {
            return self.enter(record.function);
        }
        if depth > 0 && top.function == record.function {
            stack.pop();
        } else {
            self.unwind_to(record.function);
        }
        Ok(())
    }

    #[inline]
    fn enter(&mut self, function: u32) -> Result<()> {
        let depth = self.current.stack.len();
        if depth > MAX_XRAY_DEPTH {
            ensure!(
                depth <= MAX_STACK_DEPTH,
                "a thread has more open calls than the limit of {MAX_STACK_DEPTH}"
            );
            self.anomalies.too_deep += 1;
        }
        let depth = depth.min(MAX_XRAY_DEPTH);
        let caller = self.current.stack[depth - 1];
        let call = match self.callees.get(&(caller, function)) {
            Some(&known) => known,
            None => {
                let new =
                    self.push(Call { caller: Some(caller), function, ..Call::default() }, depth)?;
                self.callees.insert((caller, function), new);
                new
            }
        };
        self.calls[call as usize].count += 1;
        self.current.stack.push(call);
        Ok(())
    }

    #[cold]
    fn unwind_to(&mut self, function: u32) {
        let stack = &mut self.current.stack;
        let mut open = stack[1..].iter().rev().take(MAX_XRAY_DEPTH);
        match open.position(|&call| self.calls[call as usize].function == function) {
            Some(above) => {
                stack.truncate(stack.len() - above - 1);
                self.anomalies.unwound += above as u64;
            }
            None => self.anomalies.exits_without_entry += 1,
        }
    }

    #[cold]
    fn switch_to(&mut self, Record { thread, ticks, .. }: Record) -> Result<()> {
        let next = match self.others.remove(&thread) {
            Some(known) => known,
            None => {
                Thread { stack: vec![self.push(Call { thread, ..Call::default() }, 1)?], ticks }
            }
        };
        let previous = std::mem::replace(&mut self.current, next);
        if let Some(id) = self.current_id.replace(thread) {
            self.others.insert(id, previous);
        }
        Ok(())
    }

    #[cold]
    fn push(&mut self, call: Call, depth: usize) -> Result<u32> {
        self.frames += depth;
        ensure!(
            self.frames <= MAX_XRAY_FRAMES && self.calls.len() < MAX_TABLE_ROWS,
            "the log is past the limit of {MAX_TABLE_ROWS} distinct stacks, or of \
             {MAX_XRAY_FRAMES} frames in them"
        );
        self.calls.push(call);
        Ok(self.calls.len() as u32 - 1)
    }

    pub fn finish(self, stray_bytes: u64) -> (Vec<Call>, Anomalies) {
        let threads = self.others.values().chain([&self.current]);
        let unfinished = threads.map(|thread| thread.stack.len().saturating_sub(1) as u64).sum();
        (self.calls, Anomalies { unfinished, stray_bytes, ..self.anomalies })
    }
}
