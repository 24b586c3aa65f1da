//! Source and machine code are those of the program that ran, or are left out with the reason.

use rootward_tests::CommandExt as _;

use crate::project::{COMPILED, CONSTANT, Project};

const OTHER: &str = "text in the other file!";
const RECORD: &str = "record -o p.html -o p.pb.gz -- sh -ec";

/// The host and `jail` have different files at the paths of `app` and of its source, alike in
/// size and time.
fn jailed(compiler: &str) -> Project {
    let project = Project::new();
    project.shell(&format!(
        "build() {{ {compiler} -O2 -g -static -Wl,--build-id=none $PWD/src/app.c -o app; }}
         build; mkdir -p jail$PWD jail/old; cp -r app src jail$PWD
         sed -i 's/{COMPILED}/{}/; s/464371934/464371935/' src/app.c; build
         touch -r jail$PWD/src/app.c src/app.c; touch -r jail$PWD/app app",
        &OTHER[..COMPILED.len()]
    ));
    project
}

fn annotate(project: &Project, rest: &str) -> String {
    project.rootward(&format!("annotate {rest}")).succeeds().stdout
}

#[track_caller]
fn assert_text(shown: &str, is_there: bool) {
    assert!(!shown.contains(&OTHER[..12]) && !shown.contains("0x1badc0df"), "{shown}");
    assert_eq!(shown.contains(COMPILED), is_there, "{shown}");
}

#[test]
#[ignore = "needs root"]
fn a_chroot_has_its_own_files_then_and_later() {
    for compiler in ["gcc", "clang-22"] {
        let project = jailed(compiler);
        let recorded = project.page(project.rootward(RECORD).arg("chroot jail $PWD/app"));
        project.rootward("merge p.pb.gz p.pb.gz -o sum.pb.gz").succeeds();
        let converted = project.page(&mut project.rootward("convert sum.pb.gz -o p.html"));
        for shown in [recorded, converted, annotate(&project, "sum.pb.gz hot --asm")] {
            assert_text(&shown, true);
            assert!(shown.contains(CONSTANT), "{shown}");
        }

        project.shell("mv jail moved");
        let shown = annotate(&project, "sum.pb.gz hot");
        assert_text(&shown, false);
        assert!(shown.contains("--source-map"), "{shown}");
        let complaint = project.rootward("annotate sum.pb.gz hot --asm").fails(1);
        assert!(complaint.contains("not the file that the program had"), "{complaint}");
        let here = project.path("").display().to_string();
        let moved = format!("--source-map /=moved --asm --binary moved{here}app");
        assert_text(&annotate(&project, &format!("sum.pb.gz hot {moved}")), true);
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_namespace_that_has_ended_still_serves_the_recordings_page() {
    for script in [
        "mount --bind jail jail; cd jail; pivot_root . old; exec $0/app",
        "mount --bind jail$0 $0; exec $0/app",
    ] {
        let project = jailed("gcc");
        let script = format!("unshare --mount sh -ec '{script}' $PWD");
        let recorded = project.page(project.rootward(RECORD).arg(script));
        assert_text(&recorded, true);
        assert!(recorded.contains(CONSTANT));
        assert_text(&project.page(&mut project.rootward("convert p.pb.gz -o p.html")), false);
    }
}

#[test]
#[ignore = "needs root"]
fn two_programs_with_one_path_and_function_do_not_share_a_text() {
    let project = jailed("gcc");
    project.rootward(RECORD).arg("chroot jail $PWD/app; ./app").succeeds();
    let shown = annotate(&project, "p.pb.gz hot");
    assert_text(&shown, false);
    assert!(shown.contains("differs between the profile's programs"), "{shown}");
}

#[test]
#[ignore = "needs root"]
fn dwarfs_checksum_decides_whatever_the_time_or_the_line_breaks() {
    let project = Project::new();
    project
        .shell("clang-22 -O2 -gdwarf-5 src/app.c -o app")
        .rootward(RECORD)
        .arg("./app")
        .succeeds();
    project.shell("sed -i 's/$/\\r/' src/app.c");
    let shown = annotate(&project, "p.pb.gz hot");
    assert!(shown.contains(COMPILED) && !shown.contains("written after"), "{shown}");
    project.shell("sed -i 's/sink/tank/' src/app.c; touch -d 2001-01-01 src/app.c");
    for flags in ["", " --source-map /=/"] {
        let shown = annotate(&project, &format!("p.pb.gz hot{flags}"));
        assert!(!shown.contains(COMPILED) && shown.contains("by its checksum"), "{shown}");
    }
}
