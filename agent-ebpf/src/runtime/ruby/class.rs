//! Finding the name of a method's class, in steps.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use super::objects::Object;
use crate::runtime::{ABSENT, Fields, Target, Thread};

/// In 3.1: from a class's extension to its table, and in that to its entries and their number.
const EXTENSION_TABLE: u64 = 8;
const TABLE_END: u64 = 40;
const TABLE_ENTRIES: u64 = 48;
const ENTRY_BYTES: u64 = 24;
const ENTRY_KEY: u64 = 8;
const ENTRY_VALUE: u64 = 16;
const OBJECT_CLASS: u64 = 8;
/// A class with more instance variables than this may stay without a name.
const MAX_VARIABLES: u64 = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClassSearch {
    class: u64,
    /// Not zero if the method is the class's own, and not its instances'.
    pub is_singleton: u64,
    /// The symbol `__classpath__`, or 0 until it is found: it names `Object`'s first variable.
    key: u64,
    /// The class whose variables are being visited, or 0.
    searched: u64,
    /// The index of an entry, or the number of a shape.
    next: u64,
    visited: u64,
    /// The string, once the search has ended, or 0.
    pub name: u64,
    object: Object,
    fields: Fields<8>,
}

impl ClassSearch {
    #[inline(always)]
    pub fn reset(&mut self) {
        self.key = 0;
    }

    #[inline(always)]
    pub fn start(&mut self, class: u64) {
        (self.class, self.is_singleton, self.searched, self.name) = (class, 0, 0, 0);
    }

    /// None once the search has ended.
    #[inline(always)]
    pub fn step(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Option<()> {
        let at = &layout.at;
        if self.searched != 0 {
            return self.visit_variable(layout, thread, target);
        }
        self.object.read(self.class, target).ok().filter(|()| self.object.is_class_or_module())?;
        if self.object.flags() & at.is_singleton != 0 {
            if self.is_singleton != 0 {
                return None;
            }
            let attached = match at.class_attached {
                ABSENT => self.variable(self.class, 0, layout, target)?,
                offset => target.word(self.class.wrapping_add(offset))?,
            };
            target.word(attached.wrapping_add(OBJECT_CLASS)).filter(|&it| it == self.class)?;
            (self.class, self.is_singleton) = (attached, 1);
            return Some(());
        }
        if at.class_path != ABSENT {
            self.name = target.word(self.class.wrapping_add(at.class_path))?;
            return None;
        }
        self.searched = match self.key {
            0 => target.word(thread.bias.wrapping_add(layout.object_class))?,
            _ => self.class,
        };
        self.next = if at.vm_shapes == ABSENT { 0 } else { target.word(self.searched)? >> 32 };
        self.visited = 0;
        Some(())
    }

    #[inline(always)]
    fn visit_variable(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Option<()> {
        let at = &layout.at;
        self.visited = self.visited.checked_add(1).filter(|&count| count <= MAX_VARIABLES)?;
        let (key, index);
        if at.vm_shapes == ABSENT {
            index = self.next;
            let entry = self.entry(self.searched, index, layout, target)?;
            key = target.word(entry.wrapping_add(ENTRY_KEY))?;
            self.next = index.wrapping_add(1);
        } else {
            // Each shape adds one variable to its parent.
            let vm = target.word(thread.bias.wrapping_add(layout.vm))?;
            let shapes = target.word(vm.wrapping_add(at.vm_shapes))?;
            let shape = shapes.wrapping_add(self.next.wrapping_mul(at.shape_bytes));
            target.fill(shape, &mut self.fields, at.shape_bytes).ok()?;
            key = self.fields.word(at.shape_name);
            index = u64::from(self.fields.int(at.shape_count) as u32).checked_sub(1)?;
            self.next = (self.fields.int(at.shape_parent) as u32).into();
        }
        if self.key == 0 {
            if index == 0 {
                (self.key, self.searched) = (Some(key).filter(|&key| key != 0)?, 0);
            }
        } else if key == self.key {
            self.name = self.variable(self.class, index, layout, target)?;
            return None;
        }
        Some(())
    }

    #[inline(always)]
    fn variable(
        &mut self,
        class: u64,
        index: u64,
        layout: &Layout,
        target: &mut impl Target,
    ) -> Option<u64> {
        let address = match layout.at.vm_shapes {
            ABSENT => self.entry(class, index, layout, target)?.wrapping_add(ENTRY_VALUE),
            _ => target
                .word(class.wrapping_add(layout.at.class_variables))?
                .wrapping_add(index.wrapping_mul(8)),
        };
        target.word(address)
    }

    #[inline(always)]
    fn entry(
        &mut self,
        class: u64,
        index: u64,
        layout: &Layout,
        target: &mut impl Target,
    ) -> Option<u64> {
        let extension = target.word(class.wrapping_add(layout.at.class_variables))?;
        let table = target.word(extension.wrapping_add(EXTENSION_TABLE)).filter(|&it| it != 0)?;
        target.fill(table, &mut self.fields, TABLE_ENTRIES + 8).ok()?;
        let entry = self.fields.word(TABLE_ENTRIES).wrapping_add(index.wrapping_mul(ENTRY_BYTES));
        (index < self.fields.word(TABLE_END)).then_some(entry)
    }
}
