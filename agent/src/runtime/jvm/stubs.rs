//! The names of the code that a JVM generates for itself.

use std::ops::Range;

use rootward_ebpf::runtime::jvm::layout::Layout;

use super::library::Library;
use crate::limits::runtimes::MAX_JVM_TABLE_ROWS;
use crate::unwind::LiveJvm;

/// Offsets in a `StubCodeDesc`, which HotSpot does not publish. Its next comes first.
const NAME: u64 = 16;
const CODE: u64 = 24;
const CODE_IN_JDK_8: u64 = 32;

/// Intrinsics share a few blobs, and a list tells them apart.
#[derive(Default)]
pub struct Stubs {
    /// New ones are added there.
    head: u64,
    /// With the address of the name.
    known: Vec<(Range<u64>, u64)>,
}

impl Stubs {
    pub fn name(
        &mut self,
        (library, layout, version): (&Library, &Layout, u64),
        (blob, address): (u64, u64),
        vm: &mut LiveJvm,
    ) -> Option<String> {
        self.update(library, if version == 8 { CODE_IN_JDK_8 } else { CODE }, vm);
        let listed = self.known.iter().find(|(code, _)| code.contains(&address));
        let name = listed.map(|&(_, name)| name).or_else(|| vm.word(blob, layout.blob_name.into()));
        library.any_text(name?, vm)
    }

    fn update(&mut self, library: &Library, code: u64, vm: &mut LiveJvm) -> Option<()> {
        let head = library.variable(library.exports.stub_list, vm)?;
        let (mut next, known_head) = (head, std::mem::replace(&mut self.head, head));
        while next != 0 && next != known_head && (self.known.len() as u64) < MAX_JVM_TABLE_ROWS {
            self.known.push((vm.word(next, code)?..vm.word(next, code + 8)?, vm.word(next, NAME)?));
            next = vm.word(next, 0)?;
        }
        Some(())
    }
}
