//! One thread's frames in a runtime, with their functions and lines.

use rootward_ebpf::runtime::message::{ChainEnd, Entry};

use super::build::{Build, Generated, Role};
use super::function::{Function, Functions};
use super::{ByAddress, Runtime};
use crate::binary::Root;
use crate::unwind::{Frame, JitEntry, Truncation};

/// A runtime as one process has loaded it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instance {
    pub runtime: Runtime,
    pub build: ByAddress<Build>,
    pub bias: u64,
    /// Where the paths of its source files lead.
    pub root: ByAddress<Root>,
    pub keeps_interpreter_frames: bool,
}

impl JitEntry for Instance {
    fn shared_frame(&self) -> Option<u64> {
        match self.build.roles.generated? {
            Generated::InLoop(address) => Some(address.wrapping_add(self.bias)),
            Generated::Called => None,
        }
    }

    fn is_caller(&self, address: u64) -> bool {
        match self.build.roles.at(address.wrapping_sub(self.bias)) {
            Role::Foreign => false,
            Role::Dispatch | Role::Switch => true,
            // In a stripped binary, the functions that call generated code have no names.
            _ => self.shared_frame().is_none(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    pub function: ByAddress<Function>,
    pub line: u32,
}

/// One native call of the interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Call {
    /// It runs the frames from the end of the call before until this position.
    pub end: usize,
    /// An address in its native frame, or 0.
    pub anchor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    pub(super) instance: Instance,
    /// Leaf first, like the next.
    pub(super) frames: Vec<RuntimeFrame>,
    pub(super) calls: Vec<Call>,
    /// Whether the innermost call has just one frame, which is there even while no native call is.
    pub(super) may_lack_call: bool,
    /// Why there are no more frames, unless these are all.
    pub(super) truncation: Option<Truncation>,
    /// Whether its frames are on the native stack themselves, as those of generated code are.
    pub(super) is_on_stack: bool,
}

impl Chain {
    /// For a sample that came without one.
    pub(super) fn unread(instance: Instance) -> Self {
        let truncation = Some(Truncation::RuntimeNotReady);
        let (frames, calls) = Default::default();
        Self { instance, frames, calls, may_lack_call: false, truncation, is_on_stack: false }
    }

    /// For generated code, whose frames [`Self::replace`] then adds.
    pub(super) fn on_stack(instance: Instance) -> Self {
        Self { truncation: None, is_on_stack: true, ..Self::unread(instance) }
    }

    /// Puts a function, after those inlined into it, in the place of the native frame that holds
    /// the stack address `anchor`. With no frames, that one is hidden. Calls go from the leaf up.
    pub(super) fn replace(&mut self, anchor: u64, frames: impl IntoIterator<Item = RuntimeFrame>) {
        self.frames.extend(frames);
        self.calls.push(Call { end: self.frames.len(), anchor });
    }

    pub(super) fn new(
        instance: Instance,
        entries: &[Entry],
        end: ChainEnd,
        functions: &Functions,
    ) -> Self {
        let truncation = truncation_by(end);
        let mut chain = Self { truncation, ..Self::unread(instance) };
        // A chain that has gone astray may have done so at any frame.
        if truncation == Some(Truncation::BadRuntimeFrames) {
            return chain;
        }
        let mut by_interpreter: Vec<_> =
            entries.chunk_by(|_, next| next.flags & Entry::STARTS_CHAIN == 0).collect();
        // Without anchors, the newest interpreter stays the innermost.
        let anchor = |entries: &[Entry]| {
            entries.iter().find(|it| it.flags & Entry::IS_FRAME == 0).map(|it| it.value)
        };
        by_interpreter.sort_by_key(|entries| anchor(entries).unwrap_or(u64::MAX));
        chain.may_lack_call =
            entries.first().is_some_and(|it| it.flags & Entry::OUTLASTS_CALL != 0);
        chain.frames.reserve(entries.len());
        let mut entries = by_interpreter.into_iter().flatten().peekable();
        while let Some(entry) = entries.next() {
            let is_frame = entry.flags & Entry::IS_FRAME != 0;
            if is_frame {
                let Some(function) = functions.get(entry.value).cloned() else {
                    chain.truncation = Some(Truncation::RuntimeFramesLost);
                    break;
                };
                let line = match entry.position {
                    line if entry.flags & Entry::IS_AT_LINE != 0 => line,
                    Entry::NOT_STARTED => function.first_line,
                    position => function.line_at(position),
                };
                chain.frames.push(RuntimeFrame { function, line });
                // One that has just been resumed looks the same, but has its own call's anchor next.
                let is_run = entries.peek().is_some_and(|next| next.flags & Entry::IS_FRAME == 0);
                if let Some(call) = chain
                    .calls
                    .last_mut()
                    .filter(|_| entry.flags & Entry::IS_SUSPENDED != 0 && !is_run)
                {
                    call.end = chain.frames.len();
                }
            }
            if entry.flags & Entry::ENDS_CALL != 0 {
                let anchor = if is_frame { 0 } else { entry.value };
                chain.calls.push(Call { end: chain.frames.len(), anchor });
            }
        }
        chain
    }

    pub fn runtime(&self) -> Runtime {
        self.instance.runtime
    }

    pub fn root(&self) -> &ByAddress<Root> {
        &self.instance.root
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// The name of the runtime's global lock, if that is what a thread with these native frames
    /// waits for in a futex at `address`.
    pub fn awaited_lock(&self, address: u64, native: &[Frame]) -> Option<&'static str> {
        let Instance { build, bias, runtime, .. } = &self.instance;
        let mut roles =
            native.iter().map(|frame| self.role(frame)).take_while(|&it| it != Role::Loop);
        let is_it = build.global_lock.contains(&address.wrapping_sub(*bias))
            || roles.any(|role| role == Role::GlobalLock);
        is_it.then_some(runtime.spec().global_lock)
    }

    pub(super) fn role(&self, frame: &Frame) -> Role {
        self.instance.build.roles.at(frame.address.wrapping_sub(self.instance.bias))
    }
}

pub(super) fn truncation_by(end: ChainEnd) -> Option<Truncation> {
    match end {
        ChainEnd::Complete => None,
        ChainEnd::MaxDepth => Some(Truncation::MaxDepth),
        ChainEnd::NotResident | ChainEnd::Broken => Some(Truncation::BadRuntimeFrames),
        ChainEnd::Lost | ChainEnd::Continued => Some(Truncation::RuntimeFramesLost),
    }
}
