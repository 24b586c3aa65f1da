//! Ruby's frames: the control frames of the execution context that the thread runs.

mod class;
mod layout;
mod lines;
mod objects;
mod yjit;

use bytemuck::{Pod, Zeroable};

use self::class::ClassSearch;
pub use self::layout::{Layout, Offsets};
use self::objects::{CODE, METHOD, Object, SPECIAL_VARIABLES};
use super::message::{ChainEnd, Entry, Part};
use super::naming::{FILE, NAME, Naming, OWNER};
use super::{ChainWalker, Fields, Target, Thread, mix};

/// The format of a class's name if the method is the class's own.
pub const SINGLETON: u32 = 2;
/// The formats of the labels `<main>` and `<top (required)>`.
pub const MAIN: u32 = 3;
pub const REQUIRED: u32 = 4;

/// An environment ends with its method, the environment around it, and its frame's flags.
const METHOD_WORD: usize = 0;
const OUTER_WORD: usize = 1;
const FLAGS_WORD: usize = 2;
const IS_LOCAL: u64 = 0x2;
const IS_FINISH: u64 = 0x20;
/// Kinds of frame.
const KIND_MASK: u64 = 0x7fff_0001;
const TOP_LEVEL: u64 = 0x4444_0001;
const C_METHOD: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const DUMMY: u64 = 0x7999_0001;
/// In special variables: the method whose place they have taken.
const DISPLACED_METHOD: u64 = 8;
/// Ruby notes where the main thread's stack starts only once it runs.
const STACK_START_SLACK: u64 = 2048;

/// What the next step does.
const VISIT_FRAME: u64 = 0;
const FIND_METHOD: u64 = 1;
const FIND_CLASS: u64 = 2;
const DEFINE: u64 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    phase: u64,
    /// The next frame, and the end of the outermost.
    frame: u64,
    end: u64,
    /// Frames from `window` on.
    frames: Fields<128>,
    window: u64,
    /// Of the frame that is being visited. `code` is 0 in a C method.
    flags: u64,
    code: u64,
    line: u64,
    environment: Fields<4>,
    /// The last code, which a recursion repeats, with its body.
    last_code: u64,
    body: Fields<32>,
    /// The last method entry, with what it leads to.
    last_method: u64,
    owner: u64,
    definition: Fields<16>,
    /// Under which the function's id is remembered, or 0.
    key: u64,
    object: Object,
    line_block: Fields<16>,
    class: ClassSearch,
    naming: Naming,
}

impl ChainWalker for Walker {
    type Layout = Layout;

    #[inline(always)]
    fn start(
        &mut self,
        Layout { at, context, .. }: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let context =
            context.read(thread, target).filter(|&it| it != 0).ok_or(ChainEnd::Complete)?;
        let fields = &mut self.frames;
        target.fill(context, fields, at.context_native_bytes.wrapping_add(8))?;
        self.frame = fields.word(at.context_frame);
        let (stack, words) = (fields.word(at.context_stack), fields.word(at.context_stack_words));
        if stack == 0 || self.frame == 0 {
            return Err(ChainEnd::Complete);
        }
        self.end = stack.wrapping_add(words.wrapping_mul(8));
        // A fiber becomes the thread's context a little before the thread moves to its stack.
        let start = fields.word(at.context_native_start).wrapping_add(STACK_START_SLACK);
        let depth = start.wrapping_sub(thread.registers[crate::arch::register::SP]);
        if depth > fields.word(at.context_native_bytes).saturating_add(STACK_START_SLACK)
            || !(stack..=self.end).contains(&self.frame)
        {
            return Err(ChainEnd::Broken);
        }
        if at.links_frames_early != 0
            && yjit::is_filling_frame(context, &mut self.line_block, thread, target)
        {
            self.frame = self.frame.wrapping_add(at.frame_bytes);
        }
        (self.phase, self.window, self.last_code, self.last_method) = (VISIT_FRAME, 0, 0, 1);
        self.class.reset();
        self.naming.reset();
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        match self.phase {
            VISIT_FRAME => self.visit_frame(&layout.at, target),
            FIND_METHOD => self.find_method(&layout.at, thread, target),
            FIND_CLASS => {
                if self.class.step(layout, thread, target).is_none() {
                    self.phase = DEFINE;
                }
                Ok(())
            }
            _ => self.define(layout, thread, target),
        }
    }
}

impl Walker {
    #[inline(always)]
    fn visit_frame(&mut self, at: &Offsets, target: &mut impl Target) -> Result<(), ChainEnd> {
        let frame = self.frame;
        self.frame = frame.wrapping_add(at.frame_bytes);
        if self.frame > self.end {
            return Err(if frame == self.end { ChainEnd::Complete } else { ChainEnd::Broken });
        }
        if self.frame.wrapping_sub(self.window) > Fields::<128>::BYTES {
            self.window = frame;
            target.fill(frame, &mut self.frames, self.end.wrapping_sub(frame))?;
        }
        let field = |offset| self.frames.word(frame.wrapping_sub(self.window).wrapping_add(offset));
        let (position, code) = (field(at.frame_position), field(at.frame_code));
        self.read_environment(field(at.frame_environment), target)?;
        (self.flags, self.code, self.line) = (self.environment.0[FLAGS_WORD], 0, 0);
        match self.flags & KIND_MASK {
            C_BLOCK | DUMMY => return Ok(()),
            // An extension is being loaded.
            TOP_LEVEL if position == 0 => return Ok(()),
            C_METHOD => {}
            _ => {
                self.read_body(code, at, target)?;
                let line =
                    lines::line_before(position, &self.body, &mut self.line_block, at, target);
                (self.code, self.line) = (code, line.unwrap_or(0).into());
            }
        }
        self.phase = FIND_METHOD;
        Ok(())
    }

    #[inline(always)]
    fn read_environment(&mut self, address: u64, target: &mut impl Target) -> Result<(), ChainEnd> {
        target.fill(address.wrapping_sub(16), &mut self.environment, 24)?;
        if self.environment.0[FLAGS_WORD] & 1 != 0 { Ok(()) } else { Err(ChainEnd::Broken) }
    }

    #[inline(always)]
    fn read_body(
        &mut self,
        code: u64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        if code == self.last_code && code != 0 {
            return Ok(());
        }
        self.object.read(code, target)?;
        if !self.object.is_internal(CODE) {
            return Err(ChainEnd::Broken);
        }
        self.last_code = code;
        target.fill(self.object.0.word(at.code_body), &mut self.body, at.body_bytes)
    }

    /// A block belongs to the method that it is written in.
    #[inline(always)]
    fn find_method(
        &mut self,
        at: &Offsets,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        if self.environment.0[FLAGS_WORD] & IS_LOCAL == 0 {
            return self.read_environment(self.environment.0[OUTER_WORD] & !3, target);
        }
        let method = self.environment.0[METHOD_WORD];
        if method != self.last_method {
            self.read_method(method, at, target)?;
        }
        self.key = 0;
        if self.owner != 0 {
            // No two definitions have the same serial number, so the names need be read only once.
            let serial = self.definition.word(at.definition_serial);
            self.key = mix(mix(mix(thread.process_key, serial), self.owner), self.code);
            if self.code != 0 {
                let (label, path) = (self.body.word(at.body_label), self.body.word(at.body_path));
                self.key = mix(mix(mix(self.key, label), path), self.first_line(at));
            }
            let id = target.recall(self.key);
            if id != 0 {
                self.push(id, target);
                return Ok(());
            }
        } else if self.code == 0 {
            return Err(ChainEnd::Broken);
        }
        self.class.start(self.owner);
        self.phase = if self.owner == 0 { DEFINE } else { FIND_CLASS };
        Ok(())
    }

    #[inline(always)]
    fn read_method(
        &mut self,
        method: u64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        (self.last_method, self.owner) = (method, 0);
        self.object.read(method, target)?;
        if self.object.is_internal(SPECIAL_VARIABLES) {
            self.object.read(self.object.0.word(DISPLACED_METHOD), target)?;
        }
        if !self.object.is_internal(METHOD) {
            return Ok(());
        }
        self.owner = self.object.0.word(at.method_owner);
        let definition = self.object.0.word(at.method_definition);
        target.fill(definition, &mut self.definition, at.definition_serial.wrapping_add(8))
    }

    #[inline(always)]
    fn define(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let at = &layout.at;
        let name = if self.code == 0 {
            self.naming.definition.first_line = 0;
            self.naming.definition.parts[FILE] = Part::NONE;
            let id = self.definition.word(at.definition_name);
            self.object.symbol_name(id, layout, thread, target).unwrap_or(0)
        } else {
            self.naming.definition.first_line = self.first_line(at);
            // A path as it was given and the real one, unless they are the same.
            let path = self.body.word(at.body_path);
            let path = self
                .object
                .item(path, 1, target)
                .filter(|&real| real >= crate::PAGE_BYTES)
                .or_else(|| self.object.item(path, 0, target))
                .unwrap_or(path);
            self.naming.definition.parts[FILE] = self.object.text(path, at, target);
            self.body.word(at.body_label)
        };
        self.naming.definition.parts[NAME] = self.object.text(name, at, target);
        // These two lie among Ruby's constants, whose pages a fork does not inherit.
        if self.owner == 0 && self.object.is_static_string() {
            let label = &mut self.naming.definition.parts[NAME];
            match label.bytes as usize {
                bytes if bytes == "<main>".len() => *label = Part::marker(MAIN),
                bytes if bytes == "<top (required)>".len() => *label = Part::marker(REQUIRED),
                _ => {}
            }
        }
        self.naming.definition.parts[OWNER] = self.object.text(self.class.name, at, target);
        if self.class.is_singleton != 0 {
            self.naming.definition.parts[OWNER].format = SINGLETON;
        }
        if self.naming.define(u64::from_le_bytes(*b"ruby    "), thread, target) && self.key != 0 {
            target.remember(self.key, self.naming.definition.id);
        }
        self.push(self.naming.definition.id, target);
        Ok(())
    }

    #[inline(always)]
    fn first_line(&self, at: &Offsets) -> u64 {
        (self.body.int(at.body_first_line).max(0) as u64) >> (at.first_line_shift & 1)
    }

    #[inline(always)]
    fn push(&mut self, id: u64, target: &mut impl Target) {
        target.push(Entry::at_line(
            id,
            self.line as u32,
            self.code != 0 && self.flags & IS_FINISH != 0,
        ));
        self.phase = VISIT_FRAME;
    }
}
