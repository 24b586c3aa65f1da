//! A bad file costs one binary its names, and nothing else.

use std::fs;

use object::{Object, ObjectSection};
use rootward_tests::{Truth, Workload};

use crate::containers::record_script;
use crate::shipped::{
    SECONDS, Shipped, assert_nameless, layers, record, with_inlined_frames, with_symbols_only,
};

fn overwrite(shipped: &Shipped, section: &str) {
    let mut bytes = fs::read(shipped.path("app")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let (start, size) = file.section_by_name(section).unwrap().file_range().unwrap();
    fastrand::Rng::with_seed(1).fill(&mut bytes[start as usize..][..size as usize]);
    fs::write(shipped.path("app"), bytes).unwrap();
}

#[test]
fn damaged_dwarf_leaves_what_does_not_depend_on_it() {
    for (section, truth) in [
        (".debug_info", with_symbols_only()),
        (".debug_abbrev", with_symbols_only()),
        (".debug_line", with_inlined_frames()),
        (".debug_aranges", with_inlined_frames()),
    ] {
        let shipped = Shipped::new(&layers());
        overwrite(&shipped, section);
        shipped.record().assert_exact(&truth, SECONDS);
    }
}

#[test]
fn a_program_whose_section_headers_are_cut_off_keeps_whole_stacks() {
    let shipped = Shipped::new(&layers());
    assert_nameless(&shipped.shell("truncate --size=-1000 app").record());
}

#[test]
fn an_unwind_expression_that_never_ends_cuts_the_stack() {
    let shipped = Shipped::new(&layers());
    let source = r#"
        #include "burn.h"
        int main(void) {
            /* DW_CFA_def_cfa_expression: DW_OP_skip -3 */
            __asm__ volatile(".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
            burn(0.2);
        }"#;
    fs::write(shipped.path("endless.c"), source).unwrap();
    let recording = record().command(Workload::new(shipped.path("endless.c")).build(), &[]).run();
    let cut = recording.profile.count(|sample| {
        sample.has("main") && sample.truncation().is_some_and(|why| why.contains("bad unwind info"))
    });
    recording.assert_share_of_due(cut, 0.97, 0.2);
}

#[test]
fn another_users_file_with_the_same_build_id_lends_no_names() {
    let shipped = Shipped::new(&layers());
    shipped.shell("sed s/outer/OUTER/g app > forged; chmod +x forged; chown 65534 forged");
    let recording =
        record_script(record(), &shipped, &format!("./forged {SECONDS}; ./app {SECONDS}"));
    let truth = |name| Truth::main().then(["entry", name, "middle"]);
    recording.assert_each_exact(&[&truth("outer"), &truth("OUTER")], SECONDS);
}

#[test]
fn a_fifo_or_a_device_in_a_debug_files_place() {
    let shipped = Shipped::split_into(&layers(), "debug");
    let by_id = shipped.by_id("debug");
    shipped.shell(&format!(
        "mv {by_id} app.debug; objcopy --add-gnu-debuglink=app.debug app; rm app.debug"
    ));
    shipped.shell(&format!(
        "mkfifo app.debug {by_id}; mkdir .debug; ln -s /dev/zero .debug/app.debug"
    ));
    assert_nameless(&shipped.record_with("debug"));
}

#[test]
fn a_library_that_is_truncated_before_its_frames_are_named() {
    let library =
        layers().flags(["-DLIBRARY", "-Wl,-soname,liblayers.so"]).library("layers").build();
    let program = layers().flags(["-DCALLER", "-Wl,-rpath,$ORIGIN"]).flags([&library]);
    let shipped = Shipped::new(&program);
    fs::copy(library, shipped.path("liblayers.so")).unwrap();
    let script = format!("./app {SECONDS}; truncate --size=4096 liblayers.so");
    let recording = record_script(record(), &shipped, &script);
    let in_library = recording.profile.count(|sample| {
        sample.frames.iter().any(|frame| frame.name.starts_with("liblayers.so+0x"))
    });
    recording.assert_share_of_due(in_library, 0.97, SECONDS);
    let truth = Truth::main();
    assert!(
        recording.profile.count(|sample| truth.matches(sample)) > 0,
        "{}",
        recording.describe()
    );
}
