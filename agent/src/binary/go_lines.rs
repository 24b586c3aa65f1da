//! Go's lines and inlined calls. Where those calls lie, and how, has changed without a change of the
//! table's magic number. So each known form is tried on the program's first functions, and is
//! believed only if all that it finds there makes sense.

use super::go_table::Layout;
use super::{Binary, ElfAddress, GoFunction, GoTable};
use crate::limits::binaries::MAX_INLINE_DEPTH;

/// Of so many functions, so many with inlined calls are checked, each in so many places.
const SEARCHED_FUNCTIONS: usize = 512;
const CHECKED_FUNCTIONS: usize = 8;
const CHECKED_SPANS: usize = 32;

pub struct GoFrame {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub start_line: u32,
}

#[derive(Clone, Copy)]
struct Form {
    /// The numbers of the `PCDATA` with each instruction's call, and of the `FUNCDATA` with the calls.
    indexes: u32,
    calls: u8,
    call: CallLayout,
}

/// By the first version that has it.
#[derive(Clone, Copy)]
enum CallLayout {
    Go9,
    Go12,
    Go20,
}

fn forms(layout: Layout) -> &'static [Form] {
    match layout {
        Layout::Go2 => &[
            Form { indexes: 2, calls: 4, call: CallLayout::Go12 },
            Form { indexes: 1, calls: 2, call: CallLayout::Go12 },
            Form { indexes: 1, calls: 2, call: CallLayout::Go9 },
        ],
        Layout::Go16 | Layout::Go18 => &[Form { indexes: 2, calls: 3, call: CallLayout::Go12 }],
        Layout::Go20 => &[Form { indexes: 2, calls: 3, call: CallLayout::Go20 }],
    }
}

struct Call {
    name: u32,
    start_line: u32,
    site: Site,
}

#[derive(Clone, Copy)]
struct Site {
    /// The inlined call that holds it.
    call: Option<u32>,
    file: Option<u32>,
    line: u32,
}

pub struct GoLines<'a> {
    binary: &'a Binary,
    pub table: GoTable,
    form: Form,
    /// What the offsets of functions' data are counted from. None if no form made sense.
    base: Option<u64>,
    /// False if calls were inlined in some unknown form: any line could be another function's.
    has_lines: bool,
}

impl<'a> GoLines<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let table = GoTable::of(binary)?;
        let functions: Vec<_> = table.functions_in(0..u64::MAX).take(SEARCHED_FUNCTIONS).collect();
        let bases: Vec<u64> = match &table.module {
            _ if table.layout < Layout::Go18 => vec![0],
            module => module.iter().flat_map(|module| module.addresses()).collect(),
        };
        let forms = forms(table.layout);
        let mut lines = Self { binary, table, form: forms[0], base: None, has_lines: true };
        for (&form, &base) in forms.iter().flat_map(|form| bases.iter().map(move |it| (form, it))) {
            (lines.form, lines.base) = (form, Some(base));
            if lines.makes_sense(&functions) == Some(true) {
                return Some(lines);
            }
        }
        (lines.form, lines.base) = (forms[0], None);
        lines.has_lines = functions.iter().all(|it| lines.indexes(it).is_none());
        Some(lines)
    }

    fn indexes(&self, function: &GoFunction) -> Option<u32> {
        self.table.table(function, self.form.indexes)
    }

    /// Each call must have a name, and lie at a line of its function or of an earlier call.
    fn makes_sense(&self, functions: &[GoFunction]) -> Option<bool> {
        let inlining = functions.iter().filter_map(|it| Some((it, self.indexes(it)?)));
        let mut has_content = false;
        for (function, indexes) in inlining.take(CHECKED_FUNCTIONS) {
            let spans = self.table.values(indexes, function.addresses.start).take(CHECKED_SPANS);
            for index in spans.filter_map(|(_, index)| u32::try_from(index).ok()) {
                let Call { name, site, .. } = self.call(function, index)?;
                let is_name =
                    self.table.starts_name(name) && self.table.name_at(name)?.contains('.');
                if !is_name || site.line == 0 || site.call >= Some(index) {
                    return Some(false);
                }
                // Zeros would pass.
                has_content |= name != 0;
            }
        }
        Some(has_content)
    }

    fn site_at(&self, function: &GoFunction, address: u64) -> Site {
        let value = |table| self.table.value_at(function, table, address);
        let (call, file) = (self.indexes(function).and_then(value), value(function.files));
        Site { call, file, line: value(function.lines).unwrap_or(0) }
    }

    fn call(&self, function: &GoFunction, index: u32) -> Option<Call> {
        let size = if matches!(self.form.call, CallLayout::Go12) { 20 } else { 16 };
        let calls = self.base?.checked_add(self.table.data(function, self.form.calls)?)?;
        let address = ElfAddress(calls.checked_add(u64::from(index) * size as u64)?);
        let mut fields = [0u32; 5];
        let read = self.binary.read(address, &mut bytemuck::bytes_of_mut(&mut fields)[..size]);
        (read.len() == size).then_some(())?;
        let at = |offset: u32| {
            let address = function.addresses.start.checked_add(offset.into())?;
            function.addresses.contains(&address).then(|| self.site_at(function, address))
        };
        Some(match (self.form.call, fields) {
            (CallLayout::Go9, [parent, file, line, name, _]) => {
                let call = Some(parent).filter(|&parent| parent != u32::MAX);
                Call { name, start_line: 0, site: Site { call, file: Some(file), line } }
            }
            (CallLayout::Go12, [_, _, _, name, site]) => {
                Call { name, start_line: 0, site: at(site)? }
            }
            (CallLayout::Go20, [_, name, site, start_line, _]) => {
                Call { name, start_line, site: at(site)? }
            }
        })
    }

    /// Innermost first. Empty outside Go's code.
    pub fn frames_at(&self, ElfAddress(address): ElfAddress) -> Vec<GoFrame> {
        let Some(function) = self.table.functions_in(address..address.saturating_add(1)).next()
        else {
            return Vec::new();
        };
        let (name, start_line) = (self.table.name(&function), function.start_line);
        let bare = GoFrame { function: name, file: String::new(), line: 0, start_line };
        self.has_lines.then(|| self.lines_at(&function, address)).flatten().unwrap_or(vec![bare])
    }

    fn lines_at(&self, function: &GoFunction, address: u64) -> Option<Vec<GoFrame>> {
        let frame = |name, start_line, site: Site| {
            let file = site.file.and_then(|number| self.table.file(function, number));
            GoFrame { function: name, file: file.unwrap_or_default(), line: site.line, start_line }
        };
        let (mut frames, mut site) = (Vec::new(), self.site_at(function, address));
        while let Some(index) = site.call {
            let call = self.call(function, index).filter(|_| frames.len() < MAX_INLINE_DEPTH)?;
            frames.push(frame(self.table.name_at(call.name)?, call.start_line, site));
            site = call.site;
        }
        frames.push(frame(self.table.name(function), function.start_line, site));
        Some(frames)
    }
}
