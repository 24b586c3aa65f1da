//! PHP's frames: from the executor's globals along the chain of `zend_execute_data`.

use bytemuck::{Pod, Zeroable};

use super::message::{ChainEnd, Entry, Part};
use super::naming::{FILE, NAME, Naming, OWNER};
use super::thread_local::ThreadLocal;
use super::{ChainWalker, CycleCheck, Fields, Target, Thread, offsets};

/// The format of the name of a file's own code.
pub const TOP_LEVEL: u32 = 2;

const INTERNAL_FUNCTION: u8 = 1;
const USER_FUNCTION: u8 = 2;
const EVAL_CODE: u8 = 4;
const STRING_TYPE: u8 = 6;
const OBJECT_TYPE: u8 = 8;
/// The executor keeps its frame and its instruction in `r14` and `r15`.
const FRAME_REGISTER: usize = 14;
const INSTRUCTION_REGISTER: usize = 15;

offsets! {
    globals_frame,
    frame_instruction, frame_function, frame_this, frame_flags, frame_previous, frame_bytes,
    /// A flag: C has called the frame.
    called_from_c,
    function_name, function_class, function_handler, internal_function_bytes,
    function_instructions, function_instruction_count, function_file, function_first_line,
    function_bytes,
    instruction_line, instruction_bytes,
    class_name, string_type, string_length, string_data,
    generator_frame, generator_delegate,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub at: Offsets,
    /// The address of `executor_globals`. In a thread-safe build, that of their offset in `resources`.
    pub globals: u64,
    pub resources: ThreadLocal,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// The next to visit, or 0.
    frame: u64,
    /// The one before it, or 0.
    callee: u64,
    /// The outermost of the generators that wait in a `yield from`, while they are being visited.
    outermost: u64,
    /// One of them, on the way to the one that delegates to `callee`.
    generator: u64,
    /// The frame that has resumed them.
    resumer: u64,
    cycle: CycleCheck,
    fields: Fields<16>,
    /// The last function, which a recursion repeats.
    function_address: u64,
    function: Fields<32>,
    string: Fields<4>,
    naming: Naming,
}

impl ChainWalker for Walker {
    type Layout = Layout;

    #[inline(always)]
    fn start(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let mut globals = thread.bias.wrapping_add(layout.globals);
        if layout.resources.model != 0 {
            let resources = layout.resources.read(thread, target).filter(|&it| it != 0);
            globals =
                resources.ok_or(ChainEnd::Complete)?.wrapping_add(target.word_in(globals, 0)?);
        }
        self.frame = target.word_in(globals, layout.at.globals_frame)?;
        (self.callee, self.outermost, self.function_address) = (0, 0, 0);
        self.cycle = CycleCheck::default();
        self.naming.reset();
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        Layout { at, .. }: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        if self.frame != 0 {
            self.visit_frame(at, thread, target)
        } else if self.outermost != 0 {
            self.find_delegator(at, target)
        } else {
            Err(ChainEnd::Complete)
        }
    }
}

impl Walker {
    #[inline(always)]
    fn visit_frame(
        &mut self,
        at: &Offsets,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let frame = self.frame;
        self.cycle.visit(frame)?;
        target.fill(frame, &mut self.fields, at.frame_bytes)?;
        self.frame = self.fields.word(at.frame_previous);
        let (function, flags) =
            (self.fields.word(at.frame_function), self.fields.int(at.frame_flags));
        let mut ends_call = flags as u64 & at.called_from_c != 0;
        if function == 0 {
            // This stands for the generators that delegate to the running one.
            if flags as u8 == OBJECT_TYPE {
                (self.outermost, self.resumer) = (self.fields.word(at.frame_this), self.frame);
                (self.generator, self.frame) = (self.outermost, 0);
            }
            return Ok(());
        }
        // The optimizer makes up a frame without callers, to fold a call in the code that it compiles.
        if self.frame == 0 && !ends_call {
            return Err(ChainEnd::Broken);
        }
        if self.outermost != 0 {
            (self.frame, ends_call) = (0, false);
            if self.generator == self.outermost {
                (self.frame, self.outermost) = (self.resumer, 0);
            }
            self.generator = self.outermost;
        }
        if function != self.function_address && !self.identify(function, at, thread, target)? {
            return Ok(());
        }
        let is_leaf = core::mem::replace(&mut self.callee, frame) == 0;
        let id = self.naming.definition.id;
        if self.function.byte(0) == INTERNAL_FUNCTION {
            target.push(Entry::at_line(id, 0, false));
            return Ok(());
        }
        let mut instruction = self.fields.word(at.frame_instruction);
        let in_register = thread.registers[INSTRUCTION_REGISTER];
        if is_leaf && thread.registers[FRAME_REGISTER] == frame && self.holds(in_register, at) {
            instruction = in_register;
        }
        let line = match self.holds(instruction, at) {
            true => target.word_in(instruction, at.instruction_line).unwrap_or(0),
            false => 0,
        };
        target.push(Entry::at_line(id, line as u32, ends_call));
        Ok(())
    }

    /// Each generator knows only the one that it delegates to, and we need them the other way round.
    #[inline(always)]
    fn find_delegator(&mut self, at: &Offsets, target: &mut impl Target) -> Result<(), ChainEnd> {
        let delegate = target.word_in(self.generator, at.generator_delegate)?;
        if target.word_in(delegate, at.generator_frame)? == self.callee {
            self.frame = target.word_in(self.generator, at.generator_frame)?;
            return if self.frame == 0 { Err(ChainEnd::Broken) } else { Ok(()) };
        }
        self.generator = delegate;
        Ok(())
    }

    /// False for the executor's own functions, which have no name.
    #[inline(always)]
    fn identify(
        &mut self,
        function: u64,
        at: &Offsets,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<bool, ChainEnd> {
        self.function_address = 0;
        if target.fill(function, &mut self.function, at.function_bytes).is_err() {
            target.fill(function, &mut self.function, at.internal_function_bytes)?;
            if self.function.byte(0) != INTERNAL_FUNCTION {
                return Err(ChainEnd::NotResident);
            }
        }
        let (name, class) =
            (self.function.word(at.function_name), self.function.word(at.function_class));
        match self.function.byte(0) {
            INTERNAL_FUNCTION if name == 0 => {
                // A fiber's first frame leads on to those of the stack that resumed it.
                let is_fiber = self.function.word(at.function_handler) == 0;
                return if is_fiber { Err(ChainEnd::Complete) } else { Ok(false) };
            }
            INTERNAL_FUNCTION => {
                self.naming.definition.first_line = 0;
                self.naming.definition.parts[FILE] = Part::NONE;
            }
            USER_FUNCTION | EVAL_CODE => {
                let first_line = self.function.int(at.function_first_line) as u32;
                self.naming.definition.first_line = first_line.into();
                self.read_text::<FILE>(self.function.word(at.function_file), at, target)?;
            }
            _ => return Err(ChainEnd::Broken),
        }
        self.naming.definition.parts[NAME] = Part::marker(TOP_LEVEL);
        self.naming.definition.parts[OWNER] = Part::NONE;
        if name != 0 {
            self.read_text::<NAME>(name, at, target)?;
            if class != 0 {
                self.read_text::<OWNER>(target.word_in(class, at.class_name)?, at, target)?;
            }
        }
        self.naming.define(u64::from_le_bytes(*b"php     "), thread, target);
        self.function_address = function;
        Ok(true)
    }

    #[inline(always)]
    fn read_text<const PART: usize>(
        &mut self,
        string: u64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        target.fill(string, &mut self.string, at.string_data)?;
        if self.string.byte(at.string_type) & 0xf != STRING_TYPE {
            return Err(ChainEnd::Broken);
        }
        let (data, length) =
            (string.wrapping_add(at.string_data), self.string.word(at.string_length));
        self.naming.definition.parts[PART] = Part::text(data, length);
        Ok(())
    }

    /// Whether the last function has this instruction. A new frame has yet to note its own.
    #[inline(always)]
    fn holds(&self, instruction: u64, at: &Offsets) -> bool {
        let offset = instruction.wrapping_sub(self.function.word(at.function_instructions));
        let count = u64::from(self.function.int(at.function_instruction_count) as u32);
        offset < count.wrapping_mul(at.instruction_bytes)
            && offset & at.instruction_bytes.wrapping_sub(1) == 0
    }
}
