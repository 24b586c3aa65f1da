//! A path that a program or a profile names is opened with the rights of whoever gets the result.

use std::fs;
use std::process::Command;

use rootward_tests::{CommandExt as _, Crafted, Profile, Workload, rootward_path, wait_until};

use crate::project::{COMPILED, CONSTANT, Project};

const RECORD: &str = "record -o p.html -o p.pb.gz -- ./app";

#[test]
#[ignore = "needs root"]
fn source_that_the_user_may_not_read_is_in_no_output() {
    let project = Project::new();
    project.shell("gcc -O2 -g src/app.c -o app");
    assert!(project.page(&mut project.sudo(RECORD)).contains(COMPILED));
    for close in ["chmod 640 src/app.c", "chmod 644 src/app.c; chmod 750 src"] {
        project.shell(close);
        let recorded = project.page(&mut project.sudo(RECORD));
        // An input is the user's own choice, and is read as root.
        project.shell("chown 0 p.pb.gz");
        let converted = project.page(&mut project.sudo("convert p.pb.gz -o p.html"));
        let annotated = project.sudo("annotate p.pb.gz hot").succeeds().stdout;
        for text in [recorded, converted, annotated] {
            assert!(!text.contains(COMPILED), "{close}");
            assert!(text.contains("permission denied to the user who called sudo"), "{close}");
        }
        assert!(project.rootward("annotate p.pb.gz hot").succeeds().stdout.contains(COMPILED));
    }
}

fn naming(project: &Project, source: &str) {
    Crafted::create(project.path("p.pb.gz"), source).add("hot@3", 1, &[]).finish();
}

#[test]
#[ignore = "needs root"]
fn no_link_leads_into_a_closed_folder() {
    let project = Project::new();
    project.shell("chmod 700 src; ln -s src/app.c link.c");
    let whole = project.path("src/app.c").display().to_string();
    let in_proc = ["/proc/self/cwd/app.c".into(), format!("/proc/self/root{whole}")];
    for path in ["app.c", "../link.c", "/proc/self/fd/2/../app.c", "/dev/stdin"]
        .into_iter()
        .chain(in_proc.iter().map(String::as_str))
    {
        naming(&project, path);
        let mut annotate = project.sudo("annotate ../p.pb.gz hot");
        annotate.current_dir(project.path("src")).stdin(fs::File::open(&whole).unwrap());
        let text = String::from_utf8(annotate.output().unwrap().stdout).unwrap();
        assert!(text.contains(path) && !text.contains(COMPILED), "{text}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_users_other_groups_count() {
    let project = Project::new();
    project.shell("chgrp 4321 src/app.c; chmod 640 src/app.c; echo team:x:4321:nobody > group");
    naming(&project, "src/app.c");
    assert!(!project.sudo("annotate p.pb.gz hot").succeeds().stdout.contains(COMPILED));
    project.shell(&format!(
        "unshare --mount sh -ec 'mount --bind group /etc/group
         SUDO_UID=65534 SUDO_GID=65534 {} annotate p.pb.gz hot' | grep '{COMPILED}'",
        rootward_path().display()
    ));
}

#[test]
#[ignore = "needs root"]
fn capabilities_read_no_source_for_a_user() {
    let project = Project::new();
    naming(&project, "src/app.c");
    let annotate = || {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        command.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
        command.arg(rootward_path()).args(["annotate", "p.pb.gz", "hot"]);
        command.current_dir(project.path("")).succeeds().stdout
    };
    assert!(annotate().contains(COMPILED));
    project.shell("chmod 600 src/app.c");
    assert!(annotate().contains("permission denied to you"));
}

#[test]
#[ignore = "needs root"]
fn a_binary_that_the_user_may_only_run_gives_no_code_and_no_later_names() {
    let project = Project::new();
    project.shell("gcc -O2 -g src/app.c -o app; chmod 711 app");
    assert!(!project.page(&mut project.sudo(RECORD)).contains(CONSTANT));
    assert!(project.sudo("annotate p.pb.gz hot --asm").fails(1).contains("permission denied"));
    let named = project.sudo("annotate p.pb.gz hot --asm --binary app").succeeds();
    assert!(named.stdout.contains(CONSTANT), "{named}");

    project.shell("mv app whole; strip whole -o app").rootward(RECORD).succeeds();
    for (mode, is_named) in [(700, false), (755, true)] {
        project.shell(&format!("install -m {mode} whole app"));
        project.sudo("symbolize p.pb.gz -o named.pb.gz").succeeds();
        assert_eq!(has_frame(&project, "named.pb.gz", "hot"), is_named);
    }
}

fn has_frame(project: &Project, profile: &str, name: &str) -> bool {
    Profile::read(project.path(profile)).count(|sample| sample.has(name)) > 0
}

#[test]
#[ignore = "needs root"]
fn debug_files_are_read_as_the_user() {
    let (compile, split) = ("gcc -O2 -g src/app.c -o app", "-gsplit-dwarf -gdwarf-4");
    let link =
        "objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app";
    let layers = Workload::new("layers.c").build();
    for (build, file, inlined) in [
        (format!("{compile}; {link}"), "app.debug", "hot"),
        (format!("{compile} {split}"), "*.dwo", "hot"),
        (format!("{compile} {split}; dwp -o app.dwp *.dwo; rm *.dwo"), "app.dwp", "hot"),
        (format!("cp {} app; cp app twin; dwz -m dwz app twin", layers.display()), "dwz", "inner"),
    ] {
        let project = Project::new();
        project.shell(&build);
        for (mode, is_named) in [(600, false), (644, true)] {
            project.shell(&format!("chmod {mode} {file}"));
            project.sudo("record -o p.pb.gz -- ./app 0.1").succeeds();
            assert_eq!(has_frame(&project, "p.pb.gz", inlined), is_named, "{file}, {mode}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn in_a_process_of_roots_only_what_is_open_to_the_user_is_read() {
    let program = Workload::new("jit.c").flags(["-static"]).build();
    let project = Project::new();
    project.shell(&format!(
        "mkdir -p jail/tmp; cp {} jail/app; id=$(readelf -n jail/app | awk '/Build ID/ {{ print $3 }}')
         debug=jail/usr/lib/debug/.build-id/$(echo $id | sed 's|..|&/|').debug
         install -D jail/app $debug; strip jail/app",
        program.display()
    ));
    let process = Command::new("chroot").arg(project.path("jail")).args(["/app", "600"]).start();
    let map = project.path(&format!("jail/tmp/perf-{}.map", process.pid()));
    wait_until("the perf map", || fs::metadata(&map).is_ok_and(|map| map.len() > 0));
    for (mode, is_named) in [(600, false), (644, true)] {
        project.shell(&format!("find jail/tmp jail/usr -type f -exec chmod {mode} {{}} +"));
        let said =
            project.sudo(&format!("record -d 0.3 -o p.pb.gz -p {}", process.pid())).succeeds();
        for name in ["generated_first", "burn"] {
            assert_eq!(has_frame(&project, "p.pb.gz", name), is_named, "{name}, {mode}");
        }
        assert_eq!(said.stderr.contains("closed to you"), !is_named, "{said}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_root_in_a_closed_folder_gives_the_user_no_source() {
    let project = Project::new();
    project.shell(
        "sed -i 's/{ hot/{ for (;;) hot/' src/app.c; mkdir -p closed/jail; mv src closed/jail
         cd closed/jail; gcc -O2 -g -static -fdebug-prefix-map=$PWD=/ src/app.c -o app",
    );
    let process = Command::new("chroot").arg(project.path("closed/jail")).arg("/app").start();
    let program = format!("/proc/{}/exe", process.pid());
    wait_until("the exec", || fs::read_link(&program).is_ok_and(|path| path.ends_with("app")));
    for (mode, is_shown) in [(700, false), (755, true)] {
        project.shell(&format!("chmod {mode} closed"));
        let record = format!("record -d 0.3 -o p.html -o p.pb.gz -p {}", process.pid());
        assert_eq!(project.page(&mut project.sudo(&record)).contains(COMPILED), is_shown);
        let annotated = project.sudo("annotate p.pb.gz hot").succeeds().stdout;
        assert_eq!(annotated.contains(COMPILED), is_shown, "{annotated}");
    }
}
