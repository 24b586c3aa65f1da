//! The fuzz targets for what an interpreter's binary and its process control.

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::USER_ADDRESS_LIMIT;
use rootward_ebpf::record::MAX_WALKED_FRAMES;
use rootward_ebpf::runtime::tables::LayoutWords;
use rootward_ebpf::runtime::thread_local::ThreadLocal;
use rootward_ebpf::runtime::{Thread, perl, php, ruby};

use super::build::layout_words;
use super::function::Functions;
use super::live::LiveTarget;
use super::table::Row;
use super::{Runtime, Symbols};
use crate::binary::Binary;
use crate::unwind::{Memory, Truncation};

type Page = [u8; PAGE_BYTES as usize];

/// Says whether it is taken for any runtime that we can read.
pub fn describe(binary: Binary) -> bool {
    let symbols = Symbols::of(&binary);
    Runtime::all().filter(|it| (it.spec().describe)(&binary, &symbols).is_ok()).count() > 0
}

/// The input repeats through the address space, so that most pointers lead somewhere.
struct Heap(Vec<Page>);

impl Memory for Heap {
    fn page(&mut self, start: u64) -> Result<&Page, Truncation> {
        let index = ((start / PAGE_BYTES) as usize).checked_rem(self.0.len());
        let index = index.filter(|_| (PAGE_BYTES..USER_ADDRESS_LIMIT).contains(&start));
        index.map(|index| &self.0[index]).ok_or(Truncation::NotResident)
    }
}

/// Walks it with each version's layout, from globals at its start. Says whether a frame got a name.
pub fn walk(input: &[u8]) -> bool {
    let page = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    let mut heap = Heap(input.chunks(PAGE_BYTES as usize).map(page).collect());
    let start = PAGE_BYTES * heap.0.len() as u64;
    let thread = Thread { bias: start, pointer: start, ..Thread::default() };
    let names_a_frame = |(name, layout): &&(&str, LayoutWords)| {
        let runtime = Runtime::all().find(|it| it.name() == *name).expect("it is a runtime");
        let (mut functions, mut cache) = (Functions::default(), Default::default());
        let mut target = LiveTarget::new(runtime, &mut heap, &mut functions, &mut cache);
        (runtime.spec().walker.as_ref().expect("it has a walker").walk)(
            layout,
            &thread,
            &mut target,
        );
        let entries = target.entries;
        assert!(entries.len() <= MAX_WALKED_FRAMES + 1);
        let named = entries.iter().filter_map(|entry| functions.get(entry.value));
        let texts = named.flat_map(|function| [&function.name, &function.file]);
        texts.inspect(|text| assert!(!text.contains(char::is_control))).count() > 0
    };
    LAYOUTS.iter().filter(names_a_frame).count() > 0
}

static LAYOUTS: std::sync::LazyLock<Vec<(&str, LayoutWords)>> = std::sync::LazyLock::new(|| {
    let rows = |table: &'static str| {
        table.lines().filter_map(move |line| Row::find(table, line.split(' ').next()?))
    };
    let local = ThreadLocal { model: ThreadLocal::FIXED, slot: 0, offset: 0 };
    let rubies = rows(include_str!("ruby/offsets.txt")).map(|row| {
        let at = ruby::Offsets::by_name(|field| row.fixed(field));
        (
            "ruby",
            layout_words(&ruby::Layout {
                at,
                context: local,
                symbols: 8,
                object_class: 16,
                vm: 24,
            }),
        )
    });
    let phps = rows(include_str!("php/offsets.txt")).map(|row| {
        let at = php::Offsets::by_name(|field| row.fixed(field));
        ("php", layout_words(&php::Layout { at, ..Default::default() }))
    });
    let perls = rows(include_str!("perl/offsets.txt")).map(|row| {
        let mut layout = perl::Layout {
            at: perl::Offsets::by_name(|field| row.fixed(field)),
            interpreter: local,
        };
        if row.fixed("current_op").is_none() {
            (layout.at.current_op, layout.at.current_statement, layout.at.current_stack) =
                (8, 16, 24);
            layout.interpreter = ThreadLocal::default();
        }
        ("perl", layout_words(&layout))
    });
    rubies.chain(phps).chain(perls).collect()
});
