use std::sync::Arc;

use rootward_ebpf::runtime::message::{ChainEnd, Definition, Entry, Part};

use super::build::{Build, Generated, Role, Roles};
use super::chain::{Chain, Instance};
use super::function::{Function, Functions};
use super::{ByAddress, MergedFrame, Runtime, RuntimeFrame};
use crate::binary::Root;
use crate::unwind::{End, Frame, Truncation};

/// Native functions by their letter, which is also their address. Capitals are in other binaries,
/// but for `J`, which is generated.
const ROLES: [(u8, Role); 5] = [
    (b'e', Role::Loop),
    (b'p', Role::Dispatch),
    (b'g', Role::Work),
    (b'r', Role::Reentry),
    (b'm', Role::Switch),
];
const FRAME_BYTES: u64 = 256;

fn sp_of(position: usize) -> u64 {
    0x7000_0000 + FRAME_BYTES * position as u64
}

/// Both start at the leaf. In `chain`, a digit is a frame, `.` ends a call without an anchor, `:`
/// does so with a frame that outlasts it, and
/// `@` with a digit is an anchor in the native frame at that position.
fn merge(native: &str, end: End, chain: &str, chain_end: ChainEnd) -> (String, End) {
    let (runtime, mut functions, mut entries) =
        (Runtime(0), Functions::default(), Vec::<Entry>::new());
    let mut letters = chain.bytes();
    while let Some(letter) = letters.next() {
        match letter {
            b'.' => entries.last_mut().unwrap().flags |= Entry::ENDS_CALL,
            b':' => entries.last_mut().unwrap().flags |= Entry::ENDS_CALL | Entry::OUTLASTS_CALL,
            b'@' => entries.push(Entry::anchor(sp_of((letters.next().unwrap() - b'0').into()) + 8)),
            b'?' => entries.push(Entry::frame(0, 0, 0)),
            name => {
                let mut definition = Definition { id: name.into(), ..Definition::default() };
                definition.parts[0] = Part { address: 0, bytes: 1, format: 1 };
                functions.define(runtime, &definition, &[name]);
                entries.push(Entry::frame(name.into(), 0, 0));
            }
        }
    }
    merged(&Chain::new(instance(), &entries, chain_end, &functions), native, end)
}

fn instance() -> Instance {
    let runtime = Runtime(0);
    let named = ROLES.map(|(letter, role)| (letter.into()..u64::from(letter) + 1, role));
    let mut roles = Roles::new(b'a'.into()..b'z'.into(), named.into(), true);
    roles.generated = Some(Generated::InLoop(b'e'.into()));
    let build = Build { layout: [0; _], signature: Default::default(), roles, global_lock: 0..0 };
    let (build, root) = (ByAddress(Arc::new(build)), ByAddress(Arc::new(Root::host().unwrap())));
    Instance { runtime, build, bias: 0, root, keeps_interpreter_frames: false }
}

fn merged(chain: &Chain, native: &str, end: End) -> (String, End) {
    let frame =
        |(position, letter): (usize, u8)| Frame { address: letter.into(), sp: sp_of(position) };
    let frames: Vec<_> = native.bytes().enumerate().map(frame).collect();
    let (merged, end) = chain.merge(&frames, end, |address| address == u64::from(b'J'));
    let name = |frame: &MergedFrame| match frame {
        MergedFrame::Native(frame) => char::from(frame.address as u8).to_string(),
        MergedFrame::Runtime(frame) => frame.function.name.to_string(),
    };
    (merged.iter().map(name).collect(), end)
}

fn whole(native: &str, chain: &str) -> (String, End) {
    merge(native, End::Root, chain, ChainEnd::Complete)
}

#[test]
fn frames_take_the_place_of_their_calls_and_work_stays() {
    for (native, chain, merged) in [
        ("XwpepoXoeoR", "12@334@8", "Xw12X34R"),
        ("egoeJos", "1@02@3", "1g2Js"),
        // The innermost call has yet to link its frame.
        ("epXeR", "1@3", "X1R"),
        // The loop's cold part has no name.
        ("oXeR", "1@02@2", "1X2R"),
        ("epeXeR", "1.2.3.", "12X3R"),
        ("eXeXeR", "1.2.", "X1X2R"),
        // A greenlet's chain ends where it was started.
        ("eXeeR", "1@0", "1XR"),
        ("eeXeeR", "1.2.", "12XR"),
        // A callback's frame is there before its call.
        ("XeYeR", "1:2:3:", "X2Y3R"),
        ("ereXeR", "1:2:", "1X2R"),
        // C has called a built-in function, with no call of the interpreter.
        ("eXooYR", "1:2", "1X2YR"),
        ("XwYR", "1", "X1wYR"),
        // Compiled code has taken over the loop's frame. That of a regular expression has its own.
        ("epXJpR", "1:2:", "1X2R"),
        ("JoJpR", "1:", "Jo1R"),
    ] {
        assert_eq!(whole(native, chain), (merged.into(), End::Root), "{native} {chain}");
    }
}

#[test]
fn what_does_not_fit_is_kept_and_marked() {
    for (native, chain, merged) in [
        ("eXeR", "1@02@9", "1XR2"),
        ("eeR", "1@0", "1R"),
        ("eeXeR", "1@02@3", "1X2R"),
        ("eXR", "1.2.", "XR12"),
        ("eeeR", "1.", "R1"),
        ("eeR", "", "eeR"),
        ("eR", "12:3:", "R123"),
    ] {
        let end = End::Truncated(Truncation::RuntimeNotMerged);
        let (found, found_end) = whole(native, chain);
        assert_eq!(
            (found.replace('R', ""), found_end),
            (merged.replace('R', ""), end),
            "{native} {chain}"
        );
    }
}

#[test]
fn a_cut_chain_cuts_the_stack_and_a_broken_one_gives_no_frames() {
    let cut = |merged: &str, why| (merged.to_owned(), End::Truncated(why));
    let native = "weXeYR";
    assert_eq!(
        merge(native, End::Root, "1@12", ChainEnd::MaxDepth),
        cut("w1X2", Truncation::MaxDepth)
    );
    assert_eq!(whole(native, "1@1?2@3"), cut("w1X", Truncation::RuntimeFramesLost));
    assert_eq!(
        merge(native, End::Root, "1@12", ChainEnd::Broken),
        cut(native, Truncation::BadRuntimeFrames)
    );
    assert_eq!(whole("meR", "1:"), cut("meR", Truncation::BadRuntimeFrames));
    let end = End::Truncated(Truncation::CopyBudget);
    assert_eq!(
        merge("weX", end, "1@12@3", ChainEnd::Complete),
        cut("w1X2", Truncation::CopyBudget)
    );
}

#[test]
fn generated_frames_replace_the_native_ones_that_hold_their_anchors() {
    let chain = |replacements: &[(usize, &str)]| {
        let frame = |name: char| {
            let function = Function { name: name.to_string().into(), ..Function::default() };
            RuntimeFrame { function: ByAddress(Arc::new(function)), line: 0 }
        };
        let mut chain = Chain::on_stack(instance());
        for &(position, names) in replacements {
            chain.replace(sp_of(position), names.chars().map(frame));
        }
        chain
    };
    let named = chain(&[(1, "12"), (2, ""), (4, "3")]);
    assert_eq!(merged(&named, "wJJXJR", End::Root), ("w12X3R".into(), End::Root));
    let cut = End::Truncated(Truncation::CopyBudget);
    assert_eq!(merged(&named, "wJ", cut), ("w12".into(), cut));
    let unplaced = End::Truncated(Truncation::RuntimeNotMerged);
    assert_eq!(merged(&named, "wJJR", End::Root), ("w12R".into(), unplaced));
}
