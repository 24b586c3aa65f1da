//! Putting a chain's frames among the native ones, each where its call of the interpreter is.

use super::build::{Generated, Role};
use super::chain::{Chain, RuntimeFrame};
use crate::unwind::{End, Frame, Truncation};

/// The kernel's walker keeps only the distance from one frame to the next, and only modulo this.
const STACK_POINTER_MODULUS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergedFrame<'a> {
    Native(&'a Frame),
    Runtime(&'a RuntimeFrame),
}

struct NativeStack<'a> {
    frames: &'a [Frame],
    roles: Vec<Role>,
    /// The positions of the frames whose role is [`Role::Loop`].
    loops: Vec<usize>,
}

impl Chain {
    /// Leaf first. Frames of the chain that have no place among the native ones follow them, and
    /// the stack is then truncated. `is_generated` tells the addresses of generated code.
    pub fn merge<'a>(
        &'a self,
        frames: &'a [Frame],
        end: End,
        is_generated: impl Fn(u64) -> bool,
    ) -> (Vec<MergedFrame<'a>>, End) {
        if self.is_on_stack {
            return self.merge_on_stack(frames, end);
        }
        let roles = self.roles(frames, is_generated);
        let loops = (0..roles.len()).filter(|&at| roles[at] == Role::Loop).collect();
        let native = NativeStack { frames, roles, loops };
        let only_native = |end| (frames.iter().map(MergedFrame::Native).collect(), end);
        if self.frames.is_empty() {
            return only_native(self.end_if_empty(&native, end));
        }
        if native.is_switching() {
            return only_native(End::Truncated(Truncation::BadRuntimeFrames));
        }
        let is_whole = end == End::Root && self.truncation.is_none();
        // A frame that no call runs has yet to start, or has ended.
        let idle = usize::from(
            is_whole && self.may_lack_call && self.calls.len() == native.loops.len() + 1,
        );
        let calls = &self.calls[idle..];
        let (places, fits) = match calls.first().is_none_or(|call| call.anchor == 0) {
            true => native.place_by_count(calls.len(), is_whole),
            false => self.place_by_anchor(&native),
        };
        // Native frames beyond the end of a cut chain would seem to be the callers of its last frame.
        let next_loop = native.loops.iter().find(|&at| places.last().is_none_or(|last| at > last));
        let (shown, end) = match (self.truncation, end) {
            (Some(why), _) => (next_loop.map_or(frames.len(), |&at| at), End::Truncated(why)),
            (None, End::Root) if !fits => {
                (frames.len(), End::Truncated(Truncation::RuntimeNotMerged))
            }
            (None, end) => (frames.len(), end),
        };
        // C may call a built-in function, which has a frame but needs no call of the interpreter.
        let outside = calls.last().map_or(idle, |call| call.end) < self.frames.len();
        let entry = native.entry().filter(|_| outside && is_whole && fits);
        let innermost =
            places.iter().chain(&native.loops).chain(&entry).min().map_or(usize::MAX, |&at| at);
        let is_dispatch = |at: usize| match native.roles[at] {
            Role::Loop | Role::Dispatch | Role::Reentry | Role::Switch => true,
            Role::Other => at > innermost && self.instance.build.roles.is_dedicated,
            Role::Work | Role::GlobalLock | Role::Foreign => false,
        };
        let mut merged = Vec::with_capacity(frames.len() + self.frames.len());
        let (mut calls, mut done) = (calls.iter().zip(&places).peekable(), idle);
        for (at, frame) in frames[..shown].iter().enumerate() {
            let call = calls.next_if(|&(_, &place)| place == at);
            if let Some((call, _)) = call {
                merged.extend(self.frames[done..call.end].iter().map(MergedFrame::Runtime));
                done = call.end;
            }
            if entry == Some(at) {
                merged.extend(self.frames[done..].iter().map(MergedFrame::Runtime));
                done = self.frames.len();
            }
            let is_root = at + 1 == frames.len() && end == End::Root;
            if self.instance.keeps_interpreter_frames
                || is_root
                || call.is_none() && !is_dispatch(at)
            {
                merged.push(MergedFrame::Native(frame));
            }
        }
        merged.extend(self.frames[done..].iter().map(MergedFrame::Runtime));
        (merged, end)
    }

    /// Some depend on the frame's caller.
    fn roles(&self, frames: &[Frame], is_generated: impl Fn(u64) -> bool) -> Vec<Role> {
        let mut roles: Vec<_> = frames.iter().map(|frame| self.role(frame)).collect();
        for at in 1..roles.len() {
            let is_generated = || is_generated(frames[at - 1].address);
            roles[at - 1] = match (roles[at - 1], roles[at], self.instance.build.roles.generated) {
                (Role::Loop, Role::Reentry, _) => Role::Dispatch,
                (_, Role::Foreign, _) => roles[at - 1],
                (Role::Foreign, _, Some(Generated::Called)) if is_generated() => Role::Dispatch,
                // Other callers run other generated code, such as a regular expression's.
                (Role::Foreign, Role::Dispatch | Role::Switch, Some(Generated::InLoop(_)))
                    if is_generated() =>
                {
                    Role::Loop
                }
                (role, ..) => role,
            };
        }
        roles
    }

    /// A native frame that nothing replaces stays, and so a cut chain leaves no gap.
    fn merge_on_stack<'a>(&'a self, frames: &'a [Frame], end: End) -> (Vec<MergedFrame<'a>>, End) {
        let mut merged = Vec::with_capacity(frames.len() + self.frames.len());
        let (mut calls, mut done) = (self.calls.iter().peekable(), 0);
        for (at, frame) in frames.iter().enumerate() {
            let size = frames.get(at + 1).map_or(1, |caller| caller.sp.wrapping_sub(frame.sp));
            let holds = |anchor: u64| {
                anchor.wrapping_sub(frame.sp) % STACK_POINTER_MODULUS < size % STACK_POINTER_MODULUS
            };
            let mut is_replaced = false;
            while let Some(call) = calls.next_if(|call| holds(call.anchor)) {
                merged.extend(self.frames[done..call.end].iter().map(MergedFrame::Runtime));
                (done, is_replaced) = (call.end, true);
            }
            let is_only = merged.is_empty() && at + 1 == frames.len();
            if !is_replaced || is_only || self.instance.keeps_interpreter_frames {
                merged.push(MergedFrame::Native(frame));
            }
        }
        let unplaced = (done < self.frames.len()).then_some(Truncation::RuntimeNotMerged);
        match (end, self.truncation.or(unplaced)) {
            (End::Root, Some(why)) => (merged, End::Truncated(why)),
            _ => (merged, end),
        }
    }

    fn end_if_empty(&self, native: &NativeStack, end: End) -> End {
        // The first call may have yet to link its frame.
        let is_unaccounted = native.loops.len() > self.calls.len() + 1;
        match (end, self.truncation) {
            (End::Root, Some(why)) if !native.loops.is_empty() => End::Truncated(why),
            (End::Root, None) if is_unaccounted => End::Truncated(Truncation::RuntimeNotMerged),
            _ => end,
        }
    }

    /// The native frame of each call, as far as they are found, and whether all is accounted for.
    fn place_by_anchor(&self, native: &NativeStack) -> (Vec<usize>, bool) {
        let mut places: Vec<usize> = Vec::with_capacity(self.calls.len());
        for call in &self.calls {
            match native.frame_around(call.anchor, places.last().map_or(0, |last| last + 1)) {
                Some(place) => places.push(place),
                None => return (places, false),
            }
        }
        let (Some(&first), Some(&last)) = (places.first(), places.last()) else {
            return (places, false);
        };
        // Only the innermost call can be on its way in or out.
        let innermost = native.loops.first().filter(|&&at| at < first);
        let inner_loops = native.loops.iter().filter(|&at| *at <= last && Some(at) != innermost);
        let are_placed = inner_loops.into_iter().all(|at| places.binary_search(at).is_ok());
        let fits = are_placed && native.may_end_chain(last);
        (places, fits)
    }
}

impl NativeStack<'_> {
    fn is_switching(&self) -> bool {
        let innermost = self.roles.iter().take(2).take_while(|&&role| role != Role::Loop);
        innermost.into_iter().any(|&role| role == Role::Switch)
    }

    /// The runtime's outermost frame, short of the root and of the C library's that lead from there.
    fn entry(&self) -> Option<usize> {
        self.roles.split_last()?.1.iter().rposition(|&role| role != Role::Foreign)
    }

    fn place_by_count(&self, calls: usize, is_whole: bool) -> (Vec<usize>, bool) {
        let loops = &self.loops;
        if !is_whole || calls == 0 {
            let fits = is_whole && loops.len() <= 1 && self.entry().is_some();
            return (loops.iter().copied().take(calls).collect(), fits);
        }
        // The innermost call may be on its way in or out, and so have no frame.
        let may_skip = |skipped: usize| {
            loops.get(skipped + calls - 1).is_some_and(|&last| self.may_end_chain(last))
        };
        let skipped = match (loops.len().checked_sub(calls), may_skip(0), may_skip(1)) {
            (Some(spare @ (0 | 1)), ..) => spare,
            (_, true, false) => 0,
            (_, false, true) => 1,
            _ => return (Vec::new(), false),
        };
        (loops[skipped..][..calls].to_vec(), true)
    }

    fn frame_around(&self, anchor: u64, from: usize) -> Option<usize> {
        let offset_and_size = |at: usize| {
            let (frame, caller) = (self.frames[at], self.frames.get(at + 1)?);
            Some((anchor.wrapping_sub(frame.sp), caller.sp.checked_sub(frame.sp)?))
        };
        let holds =
            |at, modulus| offset_and_size(at).is_some_and(|(offset, size)| offset % modulus < size);
        let later_loops = &self.loops[self.loops.partition_point(|&at| at < from)..];
        // The next loop comes first, so that a deep stack is not searched anew for each call.
        let next = later_loops.first().copied().filter(|&at| holds(at, STACK_POINTER_MODULUS));
        next.or_else(|| {
            (from..self.frames.len())
                .find(|&at| self.roles[at] != Role::Foreign && holds(at, u64::MAX))
        })
        .or_else(|| later_loops.iter().copied().find(|&at| holds(at, STACK_POINTER_MODULUS)))
    }

    /// Whether the call at `place` can be a chain's outermost. Others may lie beyond it only if an
    /// extension has started a new chain on the same stack, as greenlet does.
    fn may_end_chain(&self, place: usize) -> bool {
        let beyond = self.roles[place + 1..].iter();
        beyond.take_while(|&&role| role != Role::Foreign).all(|&role| role != Role::Loop)
    }
}
