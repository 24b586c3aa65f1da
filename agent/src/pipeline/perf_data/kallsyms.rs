//! Names for the kernel's addresses in a recording, which may be of another boot or another host.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;

use super::files::{cached_by_perf, is_same_id, listed_id, may_be_this_kernel};
use crate::binary::BuildId;
use crate::format::perf::{Header, Map};

const KERNEL: &[u8] = b"[kernel.kallsyms]";

#[derive(Default)]
pub struct KernelSymbols {
    /// A symbol and where it lay, since each boot moves the kernel.
    anchor: Option<(String, u64)>,
    build_id: Option<BuildId>,
    table: OnceCell<Option<Table>>,
}

struct Table {
    text: String,
    /// Each function's address in the recording, and where its name is in `text`. Sorted.
    functions: Vec<(u64, usize)>,
    has_moved: bool,
}

impl KernelSymbols {
    pub fn note(&mut self, map: &Map) {
        if let Some(symbol) = map.path.strip_prefix(KERNEL) {
            self.anchor = Some((String::from_utf8_lossy(symbol).into(), map.offset));
            self.build_id = map.build_id.and_then(BuildId::new);
        }
    }

    pub fn name(&self, address: u64, header: &Header) -> Option<String> {
        let Table { text, functions, .. } =
            self.table.get_or_init(|| self.read(header)).as_ref()?;
        let after = functions.partition_point(|&(start, _)| start <= address);
        // The last one only marks the end.
        let &(start, name) =
            functions.get(after.checked_sub(1)?).filter(|_| after < functions.len())?;
        let name = text[name..].split_whitespace().next()?;
        // A module that was loaded then may be gone, and leave its addresses to its neighbour.
        (address - start < 1 << 16 && !name.ends_with("etext")).then(|| name.to_owned())
    }

    /// Whether a kernel frame was met, and no list of symbols fits.
    pub fn were_missed(&self) -> bool {
        self.table.get().is_some_and(Option::is_none)
    }

    fn read(&self, header: &Header) -> Option<Table> {
        let own = PathBuf::from("/proc/kallsyms");
        let Some(id) = self.build_id.clone().or_else(|| listed_id(header, KERNEL)) else {
            return self.parse(own).filter(|table| !table.has_moved && may_be_this_kernel(header));
        };
        let running = fs::read("/sys/kernel/notes").ok().and_then(|it| BuildId::from_notes(&it, 4));
        let own = running.filter(|running| is_same_id(running, &id)).map(|_| own);
        // perf's copy comes first, since the kernel is slow to write its own.
        let cached = cached_by_perf(&id).and_then(|folder| self.parse(folder.join("kallsyms")));
        match cached {
            Some(table) if !table.has_moved => Some(table),
            moved => own.and_then(|path| self.parse(path)).or(moved),
        }
    }

    /// None if the addresses are hidden from us.
    fn parse(&self, path: PathBuf) -> Option<Table> {
        let ((anchor, was_at), text) = (self.anchor.as_ref()?, fs::read_to_string(path).ok()?);
        // `ADDRESS TYPE NAME`, and then a tab and the module.
        let symbols = text.lines().filter_map(|line| {
            let address = u64::from_str_radix(line.get(..16)?, 16).ok()?;
            Some((address, line.get(17..18)?, line.get(19..)?))
        });
        let (is_at, ..) =
            symbols.clone().find(|&(address, _, name)| address != 0 && name == anchor)?;
        let shift = Some(*was_at).filter(|&address| address != 0)?.wrapping_sub(is_at);
        // Modules move by themselves.
        let functions = symbols.filter(|(_, kind, name)| {
            "tTwW".contains(kind) && (shift == 0 || !name.contains('\t'))
        });
        let place = |name: &str| name.as_ptr().addr() - text.as_ptr().addr();
        let mut functions: Vec<_> = functions
            .map(|(address, _, name)| (address.wrapping_add(shift), place(name)))
            .collect();
        functions.sort_unstable();
        Some(Table { text, functions, has_moved: shift != 0 })
    }
}
