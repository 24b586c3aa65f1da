//! Leaving a frame that has no unwind information.
//!
//! A return address on the stack may be left over from an earlier call, and `rbp` may be an outer
//! frame's. So every guess needs a call before its return address, and one by the frame pointer
//! also needs evidence that it skips no frame.

use std::ops::Range;

use rootward_ebpf::record::IpSource;
use rootward_ebpf::walk::is_plausible_caller;

use super::Walker;
use super::v8::is_v8;
use crate::arch::{Call, register};
use crate::process::{Code, Mapping};
use crate::unwind::generated::{CodeAddress, hotspots_interpreter, is_jvm};
use crate::unwind::registers::Registers;
use crate::unwind::{Guess, Memory, Truncation};
use crate::unwind_info::{Row, UnwindPlan};

/// musl's start-up code lies this close above a frame that never returns, and so cannot be scanned.
const WORDS_SEARCHED_FOR_A_ROOT: u64 = 8;
/// A frame pointer further than this above the stack pointer is taken for some other value.
const MAX_FRAME_BYTES: u64 = 1 << 20;
const FRAMES_ALWAYS_READ: usize = 8;
/// Above the bottom of a fiber's stack lies no frame within so many bytes, and no thread's root.
const BYTES_FREE_OF_FRAMES: u64 = 256;
const BYTES_FREE_OF_ROOTS: u64 = 32 << 10;
/// Beyond so many return addresses in one frame, it is not worth looking for an explanation.
const MAX_RIVALS: usize = 64;

/// A word on the stack that a call may have put there.
struct ReturnAddress {
    place: u64,
    address: u64,
    /// None if we cannot read the code, or the kernel made the frame.
    call: Option<Call>,
}

impl<M: Memory> Walker<'_, M> {
    pub(super) fn leave_generated(
        &mut self,
        callee: &Registers,
        mapping: &Mapping,
    ) -> Result<Registers, Truncation> {
        if let Some(caller) = self.leave_javascript(callee) {
            return Ok(caller);
        }
        let at = CodeAddress::new(self.process, callee.ip(), callee.is_exact(), self.time);
        // The kernel has mostly missed one of the innermost frames, perhaps since its code is new.
        if self.guesses.len() < FRAMES_ALWAYS_READ {
            self.cache.generated.read(&at, self.live);
        }
        if let Some(caller) = self.leave_shared_frame(callee, mapping) {
            return caller;
        }
        if let Some(row) = self.cache.generated.row(&at, self.live)
            && let Ok(caller) = self.try_row(callee, &row, true)
        {
            return Ok(caller);
        }
        // The code may have been replaced since we read it.
        self.cache.generated.read(&at, self.live);
        let row = self.cache.generated.row(&at, self.live);
        self.leave_undescribed(callee, mapping, row.as_ref()).or_else(|why| {
            let row = self.row_of_pushes(callee).ok_or(why)?;
            let caller = self.try_row(callee, &row, true).or(Err(why))?;
            self.remember(callee, mapping, row);
            Ok(caller)
        })
    }

    /// `known` is the row that the code suggests.
    pub(super) fn leave_undescribed(
        &mut self,
        callee: &Registers,
        mapping: &Mapping,
        known: Option<&Row>,
    ) -> Result<Registers, Truncation> {
        let mut why = match mapping.module.code {
            Code::Unreadable => Truncation::UnreadableBinary,
            _ => Truncation::NoUnwindInfo,
        };
        match known.map(|row| self.try_row(callee, row, true)) {
            Some(Ok(caller)) => return Ok(caller),
            Some(Err(Truncation::CopyBudget)) => why = Truncation::CopyBudget,
            Some(Err(Truncation::NotResident)) if self.stack.word(callee.sp()).is_err() => {
                return Err(Truncation::NotResident);
            }
            _ => {}
        }
        match self.row_by_stack(callee, mapping) {
            Ok(Some(row)) => {
                // What one stack has shown of an address holds for all, unless its code disagrees.
                // V8's builtins jump on from one to the next, which misleads a scan.
                let holds = known.is_none() || is_v8(mapping) && !callee.is_exact();
                if let Ok(caller) = self.try_row(callee, &row, holds) {
                    if holds {
                        self.remember(callee, mapping, row);
                    }
                    return Ok(caller);
                }
            }
            Ok(None) => {}
            Err(truncation) => why = truncation,
        }
        if let Some(row) = self.row_in_v8(callee, mapping)
            && let Ok(caller) = self.try_row(callee, &row, true)
        {
            self.remember(callee, mapping, row);
            return Ok(caller);
        }
        self.root_just_above(callee).ok_or(why)
    }

    pub(super) fn try_row(
        &mut self,
        callee: &Registers,
        row: &Row,
        is_for_kernel: bool,
    ) -> Result<Registers, Truncation> {
        let caller = callee.follow_row(row, self.stack)?;
        if !is_plausible_caller(caller.sp(), callee.sp())
            || !self.may_return_to(caller.ip()) && !self.resumes_in_v8(&caller)
        {
            return Err(Truncation::NoUnwindInfo);
        }
        let (ip, is_exact) = (callee.ip(), callee.is_exact());
        if is_for_kernel && self.guesses.last().is_none_or(|last| last.ip != ip) {
            let at = CodeAddress::new(self.process, ip, is_exact, self.time);
            let (fingerprint, exit) = self.cache.generated.fingerprints(&at);
            self.guesses.push(Guess { ip, is_exact, fingerprint, exit, row: row.clone() });
        }
        Ok(Registers { ip_source: IpSource::Heuristic, ..caller })
    }

    fn remember(&mut self, callee: &Registers, mapping: &Mapping, row: Row) {
        let at = CodeAddress::new(self.process, callee.ip(), callee.is_exact(), self.time);
        match mapping.module.code {
            Code::Generated => self.cache.generated.remember(&at, row),
            Code::Elf(_) => {
                self.cache.remember(mapping, callee.frame().address, callee.is_exact(), row)
            }
            Code::Unreadable => {}
        }
    }

    /// For code that shows no way out, such as an interpreter's. A frame that `rbp` would skip has
    /// left its return address below `rbp`, so any such rival must be explained.
    fn row_by_stack(
        &mut self,
        callee: &Registers,
        mapping: &Mapping,
    ) -> Result<Option<Row>, Truncation> {
        let (ip, sp) = (callee.ip(), callee.sp());
        let on_top = self.return_address_at(sp).ok().flatten().filter(|_| callee.is_exact());
        let frameless = Ok(Some(Row::ordinary(register::SP, 8)));
        if on_top.as_ref().is_some_and(|top| self.leads_to(top, ip, mapping)) {
            return frameless;
        }
        let is_plausible =
            |&bp: &u64| bp.is_multiple_of(8) && bp.wrapping_sub(sp) < MAX_FRAME_BYTES;
        let Some(bp) = callee.get(register::BP).ok().filter(is_plausible) else { return Ok(None) };
        let Some(caller) = self.return_address_at(bp.wrapping_add(8))? else { return Ok(None) };
        let (rivals, unread) = self.return_addresses(sp..bp);
        match &rivals[..] {
            _ if unread == Some(Truncation::CopyBudget) => Err(Truncation::CopyBudget),
            _ if rivals.is_empty() || self.leads_to(&caller, ip, mapping) => {
                Ok(self.by_frame_pointer(callee, bp, mapping))
            }
            // In a frame, the stack pointer is aligned otherwise than any return address was.
            [only]
                if on_top.is_some() && matches!(only.call, Some(Call::Indirect | Call::Pushed)) =>
            {
                frameless
            }
            _ => Ok(None),
        }
    }

    /// Whether the call surely enters the function that is at `ip`, and no other in between.
    fn leads_to(&mut self, call: &ReturnAddress, ip: u64, mapping: &Mapping) -> bool {
        let Some(Call::Direct(distance)) = call.call else { return false };
        let target = call.address.wrapping_add_signed(distance.into());
        match mapping.module.code {
            Code::Generated => self.cache.generated.reaches(target, ip, self.live),
            _ => {
                (mapping.start..mapping.end).contains(&target)
                    && self.cache.reaches(mapping, target, ip)
            }
        }
    }

    fn by_frame_pointer(&mut self, callee: &Registers, bp: u64, mapping: &Mapping) -> Option<Row> {
        if !matches!(mapping.module.code, Code::Generated) || !is_jvm(self.process) {
            return Some(Row::by_frame_pointer());
        }
        let saved = self.stack.word(bp.wrapping_sub(8)).ok().filter(|_| bp > callee.sp())?;
        Some(match saved.wrapping_sub(bp.wrapping_add(16)) {
            ..MAX_FRAME_BYTES => hotspots_interpreter(),
            _ => Row::by_frame_pointer(),
        })
    }

    fn root_just_above(&mut self, callee: &Registers) -> Option<Registers> {
        let above = callee.sp()..callee.sp().saturating_add(8 * WORDS_SEARCHED_FOR_A_ROOT);
        let nearest = self.return_addresses(above).0.into_iter().next()?;
        let caller = Registers::returning(nearest.place, self.stack).ok()?;
        self.is_root(&nearest).then_some(caller)
    }

    fn is_root(&mut self, found: &ReturnAddress) -> bool {
        let mapping = self.process.mappings.find(found.address - 1);
        mapping.is_some_and(|it| *self.cache.plan(it, found.address - 1, false) == UnwindPlan::Root)
    }

    /// Whether a return address that leads nowhere was planted at the bottom of a fiber's stack.
    /// Wrong unwind information finds such addresses too, but with the rest of the stack above.
    pub(super) fn may_be_bottom(&mut self, registers: &Registers) -> bool {
        let sp = registers.sp();
        // A guard page ends a stack.
        let mut places =
            (0..BYTES_FREE_OF_ROOTS).step_by(8).map(|offset| sp.saturating_add(offset));
        let end = places.find(|&place| self.stack.word(place).is_err());
        let (above, _) =
            self.return_addresses(sp..end.unwrap_or(sp.saturating_add(BYTES_FREE_OF_ROOTS)));
        // Another fiber's root is pushed, and a thread's is called.
        let tells = |it: &ReturnAddress| {
            it.place - sp < BYTES_FREE_OF_FRAMES
                || it.call != Some(Call::Pushed) && self.is_root(it)
        };
        registers.ip_source == IpSource::UnwindInfo && !above.iter().any(tells)
    }

    /// Hand-written code, and some compilers' epilogues, have unwind information that is wrong.
    pub(super) fn overrule(
        &mut self,
        callee: &Registers,
        stated: Registers,
        mapping: &Mapping,
    ) -> Registers {
        let is_sound = match callee.is_exact() {
            true => self.may_return_to(stated.ip()),
            false => stated.ip() != 0,
        };
        let row = (!is_sound).then(|| self.cache.scan(mapping, callee.ip(), callee.is_exact()));
        row.flatten().and_then(|row| self.try_row(callee, &row, false).ok()).unwrap_or(stated)
    }

    /// With the reason, if a part of `places` could not be read.
    fn return_addresses(&mut self, places: Range<u64>) -> (Vec<ReturnAddress>, Option<Truncation>) {
        let (mut found, mut unread) = (Vec::new(), None);
        for place in places.step_by(8) {
            match self.return_address_at(place) {
                Ok(address) => found.extend(address),
                Err(why) => unread = Some(why),
            }
            if found.len() == MAX_RIVALS || unread == Some(Truncation::CopyBudget) {
                break;
            }
        }
        (found, unread)
    }

    fn return_address_at(&mut self, place: u64) -> Result<Option<ReturnAddress>, Truncation> {
        let address = self.stack.word(place)?;
        Ok(self.call_before(address).map(|call| ReturnAddress { place, address, call }))
    }

    pub(super) fn may_return_to(&mut self, address: u64) -> bool {
        self.call_before(address).is_some()
    }

    /// None if nothing returns to `address`. Otherwise, as [`ReturnAddress::call`].
    pub(super) fn call_before(&mut self, address: u64) -> Option<Option<Call>> {
        let mapping = self.process.mappings.find(address.wrapping_sub(1))?;
        match mapping.module.code {
            Code::Elf(_) => match self.cache.call_before(mapping, address) {
                None => (*self.cache.plan(mapping, address - 1, false) == UnwindPlan::Signal)
                    .then_some(None),
                call => Some(call),
            },
            Code::Generated => {
                let at = CodeAddress::new(self.process, address, false, self.time);
                self.cache
                    .generated
                    .call_before(&at, self.live)
                    .map_or(Some(None), |it| it.map(Some))
            }
            Code::Unreadable => Some(None),
        }
    }
}
