//! Identifying a subroutine by its name, package, file and first statement.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, Offsets};
use crate::runtime::message::{ChainEnd, Part};
use crate::runtime::naming::{FILE, NAME, Naming, OWNER};
use crate::runtime::{ABSENT, Fields, Target, Thread};

/// The words of a value's head.
const BODY: u64 = 0;
const FLAGS: u64 = 12;
const BUCKETS: u64 = 16;
/// A hash has a name only with this flag.
const HAS_AUX: i32 = 0x0200_0000;
/// In a shared key.
const KEY_LENGTH: u64 = 4;
const KEY_DATA: u64 = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Names {
    /// The last subroutine, which a recursion repeats.
    code: u64,
    body: Fields<16>,
    head: Fields<4>,
    statement: Fields<8>,
    /// The address of the file's name, until it is measured.
    file: u64,
    naming: Naming,
}

impl Names {
    #[inline(always)]
    pub fn reset(&mut self) {
        self.code = 1;
        self.naming.reset();
    }

    /// Of the last subroutine.
    #[inline(always)]
    pub fn is_xs(&self, at: &Offsets) -> bool {
        self.body.int(at.code_flags) as u64 & at.is_xs != 0
    }

    /// Whether the last statement stands for the place that is being compiled.
    #[inline(always)]
    pub fn is_compiling(&self, at: &Offsets) -> bool {
        self.op_type(at) == 0
    }

    /// None if it is no statement.
    #[inline(always)]
    pub fn line_of(&mut self, op: u64, at: &Offsets, target: &mut impl Target) -> Option<u32> {
        if op == 0 {
            return None;
        }
        target.fill(op, &mut self.statement, at.statement_file.wrapping_add(8)).ok()?;
        let kind = self.op_type(at);
        (kind == at.next_statement || kind == at.debugged_statement || kind == 0)
            .then(|| self.statement.int(at.statement_line) as u32)
    }

    #[inline(always)]
    fn op_type(&self, at: &Offsets) -> u64 {
        self.statement.int(at.op_type) as u64 & super::OP_TYPE_MASK
    }

    /// The id of the subroutine `code`. If that is 0, of the `marker` in the last statement's file.
    #[inline(always)]
    pub fn identify(
        &mut self,
        (code, marker): (u64, u32),
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<u64, ChainEnd> {
        if code == self.code {
            return Ok(self.naming.definition.id);
        }
        (self.code, self.naming.definition.first_line) = (1, 0);
        self.naming.definition.parts[OWNER] = Part::NONE;
        if code == 0 {
            self.naming.definition.parts[NAME] = Part::marker(marker);
            self.file = self.file_of_statement(layout, target)?;
        } else {
            self.read_code(code, &layout.at, target)?;
            self.code = code;
        }
        self.naming.definition.parts[FILE] = self.naming.terminated(self.file, target);
        self.naming.define(u64::from_le_bytes(*b"perl    "), thread, target);
        Ok(self.naming.definition.id)
    }

    #[inline(always)]
    fn file_of_statement(
        &mut self,
        Layout { at, interpreter }: &Layout,
        target: &mut impl Target,
    ) -> Result<u64, ChainEnd> {
        let file = self.statement.word(at.statement_file);
        if interpreter.model != 0 || file == 0 {
            return Ok(file);
        }
        // Without threads it is a glob, whose name is `_<` and the path.
        let glob = self.body_of(file, at.glob_type, target)?;
        Ok(target.word_in(glob, at.glob_name)?.wrapping_add(KEY_DATA + 2))
    }

    #[inline(always)]
    fn read_code(
        &mut self,
        code: u64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        target.fill(code, &mut self.head, 16)?;
        // A format is the next type, and has the same body.
        if u64::from(self.head.byte(FLAGS)).wrapping_sub(at.code_type) > 1 {
            return Err(ChainEnd::Broken);
        }
        target.fill(self.head.word(BODY), &mut self.body, at.code_flags.wrapping_add(4))?;
        self.file = self.body.word(at.code_file);
        if !self.is_xs(at)
            && let Some(line) = self.line_of(self.body.word(at.code_start), at, target)
            && !self.is_compiling(at)
        {
            self.naming.definition.first_line = line.into();
        }
        let mut name = self.body.word(at.code_glob);
        if name == 0 {
            self.naming.definition.parts[NAME] = Part::NONE;
            return Ok(());
        }
        let package = if self.body.int(at.code_flags) as u64 & at.is_named == 0 {
            let glob = self.body_of(name, at.glob_type, target)?;
            name = target.word_in(glob, at.glob_name)?;
            target.word_in(glob, at.glob_package)?
        } else if self.body.int(at.code_flags) as u64 & at.is_lexical == 0 {
            self.body.word(at.code_package)
        } else {
            0
        };
        self.naming.definition.parts[NAME] = key(name, target)?;
        if package != 0 {
            self.naming.definition.parts[OWNER] = self.package_name(package, at, target)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn package_name(
        &mut self,
        package: u64,
        at: &Offsets,
        target: &mut impl Target,
    ) -> Result<Part, ChainEnd> {
        let mut start = self.body_of(package, at.hash_type, target)?;
        if self.head.int(FLAGS) & HAS_AUX == 0 {
            return Ok(Part::NONE);
        }
        if at.hash_last_bucket != ABSENT {
            let buckets = target.word_in(start, at.hash_last_bucket)?.wrapping_add(1);
            start = self.head.word(BUCKETS).wrapping_add(buckets.wrapping_mul(8));
        }
        let mut name = target.word_in(start, at.package_name)?;
        if name != 0 && target.word_in(start, at.package_name_count)? as u32 != 0 {
            name = target.word_in(name, 0)?;
        }
        key(name, target)
    }

    #[inline(always)]
    fn body_of(
        &mut self,
        value: u64,
        kind: u64,
        target: &mut impl Target,
    ) -> Result<u64, ChainEnd> {
        target.fill(value, &mut self.head, 24)?;
        let is_such = u64::from(self.head.byte(FLAGS)) == kind;
        if is_such { Ok(self.head.word(BODY)) } else { Err(ChainEnd::Broken) }
    }
}

#[inline(always)]
fn key(address: u64, target: &mut impl Target) -> Result<Part, ChainEnd> {
    if address == 0 {
        return Ok(Part::NONE);
    }
    let length = target.word_in(address, 0)? >> (8 * KEY_LENGTH);
    Ok(Part::text(address.wrapping_add(KEY_DATA), length))
}
