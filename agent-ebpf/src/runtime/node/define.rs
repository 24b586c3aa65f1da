//! Sending scripts, functions and code, a piece in each step. What an owner refers to comes first.

use super::layout::{Heap, NO_TYPE, field, is_pointer, string, upper};
use super::message::piece;
use super::tasks::{Task, action};
use super::{Layout, Walker};
use crate::runtime::message::{MAX_PART_BYTES, MAX_TEXT_BYTES, Part};
use crate::runtime::{Target, Thread, mix};

/// A larger table is left out, so that all of one code fits in what one sample may define.
const MAX_TABLE_BYTES: u64 = 3 * MAX_PART_BYTES;
/// The collector never moves a larger string, so the agent can read that one.
const MAX_SENT_SOURCE_BYTES: u64 = 128 << 10;
const MAX_INLINED_FUNCTIONS: u64 = 512;
const MAX_PIECES_OF_TEXT: u64 = 32;
/// From this many on, the names of a scope's variables are in one hash table.
const MAX_LISTED_LOCALS: u64 = 75;

impl Walker {
    #[inline(always)]
    pub(super) fn is_new(&self, id: u64, target: &mut impl Target) -> bool {
        self.is_full == 0 && target.recall(id) == 0
    }

    /// A function is its place in its script. 0 for a builtin, which has none.
    #[inline(always)]
    pub(super) fn identify(
        &mut self,
        shared: u64,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> u64 {
        let script = script_of(shared, layout, target);
        if script == 0 {
            return 0;
        }
        // A script's number is unique only in its isolate.
        let number = target.field(script, field::SCRIPT_ID);
        let script_id = mix(mix(mix(thread.process_key, thread.pointer), script), number) | 1;
        let id = mix(mix(script_id, shared), upper(target.field(shared, layout.shared_flags))) | 1;
        if self.is_new(id, target) {
            self.tasks.push(action::FUNCTION, (id, 0), shared, script_id);
            self.tasks.push(action::SCRIPT, (script_id, 0), script, 0);
        }
        id
    }

    #[inline(always)]
    pub(super) fn define(&mut self, layout: &Layout, thread: &Thread, target: &mut impl Target) {
        let Task { action, owner, address, number, piece } = self.task;
        let piece = u64::from(piece);
        if self.is_full != 0 {
            return;
        }
        self.piece.parts[3] = Part::default();
        let is_ready = match action {
            action::TEXT => self.read_text(target),
            action::BYTES => {
                let bytes = number.min(MAX_PART_BYTES);
                if number > bytes {
                    let rest = address.wrapping_add(bytes);
                    self.tasks.push(action::BYTES, (owner, piece), rest, number - bytes);
                }
                self.piece.parts[3] = Part { address, bytes: bytes as u32, format: 1 };
                true
            }
            action::FINISH => {
                if piece == piece::SCRIPT {
                    let (address, bytes) =
                        (address.wrapping_sub(1), field::SCRIPT_LINE_OFFSET as u32 + 8);
                    self.piece.parts[3] = Part { address, bytes, format: 1 };
                    (self.task.address, self.task.number) = (self.source, self.source_size);
                }
                true
            }
            _ => {
                self.plan(layout, thread, target);
                false
            }
        };
        if is_ready {
            self.send(target);
        }
    }

    /// The tasks that only add others.
    #[inline(always)]
    fn plan(&mut self, layout: &Layout, thread: &Thread, target: &mut impl Target) {
        let Task { action, owner, address, number, piece } = self.task;
        match action {
            action::CODE => self.plan_code(layout, target),
            action::FUNCTION => self.plan_function(layout, target),
            action::SCRIPT if self.is_new(owner, target) => {
                let source = target.field(address, field::SCRIPT_SOURCE);
                (self.source, self.source_size) = (0, 0);
                self.tasks.push(action::FINISH, (owner, piece::SCRIPT), address, 0);
                self.tasks.push(action::TEXT, (owner, piece::SOURCE), source, 0);
                let name = target.field(address, field::SCRIPT_NAME);
                self.tasks.push(action::TEXT, (owner, piece::NAME), name, 0);
            }
            action::INLINED => {
                if number > 1 {
                    let next = address.wrapping_add(8);
                    self.tasks.push(action::INLINED, (owner, piece.into()), next, number - 1);
                }
                // The reference may be weak, or be to a wrapper.
                let mut shared = target.word(address).unwrap_or(0) & !2;
                if target.type_of(shared) != layout.shared_type {
                    shared = target.field(shared, field::WRAPPED);
                }
                // This keeps a place for the id, below the tasks that define it.
                let place = self.tasks.mark();
                self.tasks.push(action::FINISH, (owner, piece.into()), 0, number);
                let id = self.identify(shared, layout, thread, target);
                self.tasks.set_address(place, id);
            }
            action::TABLE => {
                let (kind, length) =
                    (target.type_of(address), upper(target.field(address, field::ARRAY_LENGTH)));
                let is_table =
                    kind == layout.byte_array_type || kind == layout.trusted_byte_array_type;
                let data = if kind == layout.bytecode_type {
                    layout.bytecode_data
                } else {
                    field::ARRAY_DATA
                };
                if (is_table || kind == layout.bytecode_type) && length <= MAX_TABLE_BYTES {
                    let start = address.wrapping_add(data).wrapping_sub(1);
                    self.tasks.push(action::BYTES, (owner, piece.into()), start, length);
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn plan_function(&mut self, layout: &Layout, target: &mut impl Target) {
        let Task { owner, address: shared, number: script_id, .. } = self.task;
        if target.type_of(shared) != layout.shared_type {
            return;
        }
        let scope = target.field(shared, layout.shared_scope);
        let (mut name, mut position) = (scope, 0);
        if upper(target.field(shared, layout.shared_flags)) == 0 {
            // A script's top level has a scope of another form, and no name.
            name = 0;
        } else if target.type_of(scope) == layout.scope_type {
            let locals = upper(target.field(scope, field::SCOPE_LOCAL_COUNT));
            let listed = if locals < MAX_LISTED_LOCALS { locals } else { 1 };
            // Its own name, a number, and the name that V8 inferred from where it was assigned.
            let names = layout.scope_locals.wrapping_add(8 * (listed + locals));
            name = target.field(scope, names);
            if name == 0 || upper(target.field(name, field::STRING_LENGTH)) == 0 {
                name = target.field(scope, names.wrapping_add(16));
            }
            let after_names = names.wrapping_add(24);
            let offset =
                if layout.scope_position != 0 { layout.scope_position } else { after_names };
            position = upper(target.field(scope, offset));
        }
        self.tasks.push(action::FINISH, (owner, piece::FUNCTION), script_id, position);
        self.tasks.push(action::TEXT, (owner, piece::NAME), name, 0);
        let mut data = target.field(shared, field::SHARED_DATA);
        if target.type_of(data) == layout.code_type {
            data = target.field(data, layout.code_deopt_data);
        }
        data = bytecode_in(data, layout, target);
        if target.type_of(data) == layout.bytecode_type {
            let table = target.field(data, layout.bytecode_positions);
            self.tasks.push(action::TABLE, (owner, piece::POSITIONS), table, 0);
        }
    }

    #[inline(always)]
    fn plan_code(&mut self, layout: &Layout, target: &mut impl Target) {
        let Task { owner, address: code, number: kind, .. } = self.task;
        self.tasks.push(action::FINISH, (owner, piece::CODE), kind, 0);
        if kind < layout.baseline_kind {
            return;
        }
        let table = target.field(code, layout.code_positions);
        self.tasks.push(action::TABLE, (owner, piece::POSITIONS), table, 0);
        let data = target.field(code, layout.code_deopt_data);
        if kind == layout.baseline_kind {
            let bytecode = bytecode_in(data, layout, target);
            self.tasks.push(action::TABLE, (owner, piece::BYTECODE), bytecode, 0);
        } else if self.has_deopt_data(data, layout, target) {
            let at = |offset: u64| data.wrapping_add(offset).wrapping_sub(1);
            let inlinings = target.field(data, layout.deopt_inlinings);
            self.tasks.push(action::TABLE, (owner, piece::INLININGS), inlinings, 0);
            // The exits of deoptimized code follow the inlinings.
            let end = field::ARRAY_DATA + 8 * upper(target.field(data, field::ARRAY_LENGTH));
            let exits = layout.deopt_inlinings.wrapping_add(8);
            let bytes = end.wrapping_sub(exits).min(MAX_TABLE_BYTES);
            self.tasks.push(action::BYTES, (owner, piece::DEOPT_DATA), at(exits), bytes);
            self.tasks.push(action::INLINED, (owner, piece::OUTER), at(layout.deopt_shared), 1);
            if kind == layout.maglev_kind {
                let translations = target.field(data, field::ARRAY_DATA);
                self.tasks.push(action::TABLE, (owner, piece::TRANSLATIONS), translations, 0);
                // They are the first of what follows the instructions.
                let bytes = target.half(code, layout.code_size.wrapping_add(4)).min(MAX_PART_BYTES);
                let start = self.code_start.wrapping_add(self.code_size);
                self.tasks.push(action::BYTES, (owner, piece::SAFEPOINTS), start, bytes);
            }
            let count = upper(target.field(data, field::DEOPT_INLINED_COUNT));
            if (1..=MAX_INLINED_FUNCTIONS).contains(&count) {
                let literals = target.field(data, layout.deopt_literals);
                let first = literals.wrapping_add(field::ARRAY_DATA - 1);
                self.tasks.push(action::INLINED, (owner, piece::INLINED), first, count);
            }
        }
    }

    /// False if there is nothing to send yet, as when the string is made of others.
    #[inline(always)]
    fn read_text(&mut self, target: &mut impl Target) -> bool {
        let Task { owner, address, number: slice, piece, .. } = self.task;
        // The collector's copy of a string may have another shape.
        let map = if is_pointer(address) { target.field(address, 0) } else { 0 };
        let text = if map != 0 && is_pointer(map ^ 1) { map | 1 } else { address };
        let (owner, kind) = ((owner, piece.into()), target.type_of(text));
        if kind == NO_TYPE && is_pointer(text) {
            self.is_full = 1;
            return false;
        } else if kind >= string::TYPE_LIMIT || !self.tasks.has_room() {
            return true;
        }
        let whole = upper(target.field(text, field::STRING_LENGTH));
        let length = if slice != 0 { slice & 0xffff_ffff } else { whole };
        let shape = kind & string::SHAPE;
        let mut characters = text.wrapping_add(field::STRING_DATA - 1);
        if shape == string::EXTERNAL && kind & string::UNCACHED == 0 {
            characters = target.field(text, field::STRING_SECOND);
        } else if shape != string::SEQUENTIAL {
            let first = target.field(text, field::STRING_DATA);
            let second = target.field(text, field::STRING_SECOND);
            let slice = match shape {
                string::THIN => slice,
                string::SLICED => second | length,
                // It has been flattened, as a source always has.
                string::CONCATENATED if upper(target.field(second, field::STRING_LENGTH)) == 0 => {
                    slice
                }
                string::CONCATENATED if slice == 0 && owner.1 == piece::NAME => {
                    self.tasks.push(action::TEXT, owner, second, 0);
                    0
                }
                _ => return true,
            };
            self.tasks.push(action::TEXT, owner, first, slice);
            return false;
        }
        let width = if kind & string::ONE_BYTE != 0 { 1 } else { 2 };
        let (address, bytes) = (characters.wrapping_add(upper(slice) * width), length * width);
        if upper(slice) + length > whole {
            return true;
        } else if owner.1 == piece::SOURCE {
            (self.source, self.source_size) = (address, length << 32 | width);
            if shape == string::SEQUENTIAL && bytes <= MAX_SENT_SOURCE_BYTES {
                self.tasks.push(action::BYTES, owner, address, bytes);
            }
            return false;
        } else if bytes <= MAX_TEXT_BYTES {
            self.piece.parts[3] = Part { address, bytes: bytes as u32, format: width as u32 };
        }
        true
    }

    #[inline(always)]
    fn send(&mut self, target: &mut impl Target) {
        let Task { owner, address, number, piece, action } = self.task;
        let (piece, [index, first, second, _]) = (u64::from(piece), &mut self.piece.parts);
        let is_next = core::mem::replace(&mut self.sent, owner ^ piece) == owner ^ piece;
        index.address = if is_next { index.address.wrapping_add(1) } else { 0 };
        (first.address, second.address) = (address, number);
        (self.piece.id, self.piece.first_line) = (owner, piece);
        // A string that leads back to itself must not use up the ring.
        let is_endless = action == action::TEXT && index.address > MAX_PIECES_OF_TEXT;
        if is_endless || !target.send(&self.piece) {
            self.is_full = 1;
        } else if piece >= piece::SCRIPT {
            target.remember(owner, 1);
        }
    }
}

/// 0 if it has none. Up to V8 11, a function that is being debugged has it by way of another object.
#[inline(always)]
fn script_of(shared: u64, layout: &Layout, heap: &mut impl Heap) -> u64 {
    let script = heap.field(shared, layout.shared_script);
    let kind = heap.type_of(script);
    if kind == layout.script_type {
        script
    } else if kind == layout.debug_info_type {
        let script = heap.field(script, field::DEBUG_INFO_SCRIPT);
        if heap.type_of(script) == layout.script_type { script } else { 0 }
    } else {
        0
    }
}

#[inline(always)]
pub(super) fn bytecode_in(data: u64, layout: &Layout, heap: &mut impl Heap) -> u64 {
    let is_wrapped = heap.type_of(data) == layout.interpreter_data_type;
    if is_wrapped { heap.field(data, field::WRAPPED) } else { data }
}
