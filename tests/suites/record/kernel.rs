//! Samples in the kernel, the vDSO and the dynamic loader.

use rootward_tests::{Record, Recording, Sample, Truth, Workload};

fn record(record: impl FnOnce() -> Record, mode: &str) -> Recording {
    let program = Workload::new("system.c").flags(["-fno-builtin", "-Wl,-z,lazy"]).build();
    let recording = record().command(program, &[mode, "1"]).run();
    recording.assert_exact(&Truth::main().then([mode]), 1.0);
    recording
}

#[track_caller]
fn assert_some(recording: &Recording, accept: impl Fn(&Sample) -> bool) {
    assert!(recording.profile.count(accept) > 0, "{}", recording.describe());
}

#[test]
fn a_system_call_stands_above_the_user_stack() {
    let recording = record(Record::new, "in_syscall");
    assert_some(&recording, |sample| sample.has("in_syscall") && sample.has("vfs_read"));
    for sample in &recording.profile.samples {
        assert!(sample.frames.is_sorted_by_key(|frame| frame.is_kernel()), "{}", sample.describe());
    }
}

#[test]
fn host_a_page_fault_stands_above_the_user_stack() {
    let recording = record(Record::new, "in_fault");
    assert_some(&recording, |sample| {
        sample.user_names().last() == Some(&"in_fault") && sample.has("handle_mm_fault")
    });
}

#[test]
fn the_vdso_is_unwound_and_named() {
    let recording = record(Record::new, "in_vdso");
    let frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
    let names: Vec<_> = frames.filter(|frame| frame.binary == "[vdso]").map(|f| &f.name).collect();
    assert!(names.iter().any(|name| name.contains("clock_gettime")), "{names:?}");
}

#[test]
fn host_a_plt_stub_is_unwound_and_named() {
    assert_some(&record(Record::new, "in_stub"), |sample| sample.has("toascii@plt"));
}

#[test]
fn host_the_lazy_binder_is_unwound() {
    let recording = record(|| Record::new().env("LD_BIND_NOT", "1"), "in_stub");
    let in_loader = |sample: &Sample| sample.frames.iter().any(|f| f.binary.contains("ld-linux"));
    assert_some(&recording, |sample| sample.has("in_stub") && in_loader(sample));
}

#[test]
fn host_vfork_keeps_its_return_address_in_a_register() {
    assert_some(&record(Record::new, "in_vfork"), |sample| {
        sample.is_whole() && sample.has("in_vfork") && sample.has("kernel_clone")
    });
}

#[test]
fn kernel_addresses_stay_out_of_the_profile() {
    let raw = record(Record::new, "in_syscall").profile.raw;
    assert!(raw.location.iter().all(|location| location.address < 1 << 47));
}
