//! Memory in the agent: its history, and processes that the kernel kills.

use std::fs;

use rootward_tests::{
    CommandExt, Deployment, Profile, Workload, assert_within, require_guest, rootward, wait_until,
};

use crate::{mib, preloaded, run_round, serve};

const CONFIG: &str = "events = ['memory', 'alloc']\ninterval = '300ms'\n";

#[test]
fn host_each_window_has_the_level_and_the_history_shows_what_grew() {
    let (program, deployment) = (Workload::new("serves.c").build(), Deployment::new(CONFIG));
    let command = preloaded(deployment.cgroup.command(program), &deployment.path("library"));
    let server = serve(command, [32_768, 0, 1016]);
    let agent = deployment.start();
    let level_after = |round| {
        run_round(&server, round);
        (0..3).for_each(|_| agent.wait_for_a_new_window());
        deployment
            .files("history")
            .into_iter()
            .rfind(|path| path.extension().is_some_and(|it| it == "gz"))
            .unwrap()
    };
    let windows = [1, 2].map(level_after);
    agent.stop();

    let derive = |words: &[&str]| {
        let output = deployment.path("out.pb.gz");
        rootward().current_dir(deployment.path("")).args(words).arg("-o").arg(&output).succeeds();
        Profile::read(output)
    };
    let [first, second] = [0, 1].map(|at| windows[at].to_str().unwrap());
    let (merged, grown) = (derive(&["merge", "state"]), derive(&["diff", first, second]));
    for (gauge, sum, function) in
        [("resident", "faulted", "serve"), ("inuse_space", "alloc_space", "leak")]
    {
        for (profile, sample_type, expected) in [
            (&Profile::read(first), gauge, 32.0),
            (&Profile::read(second), gauge, 64.0),
            (&Profile::read(second), sum, 0.0),
            (&merged, gauge, 64.0),
            (&merged, sum, 64.0),
            (&grown, gauge, 32.0),
        ] {
            let found = mib(profile, sample_type, function);
            assert_within!(found, expected - 8.0..expected + 8.0, "MiB of {sample_type}");
        }
    }
}

#[test]
fn host_a_process_that_has_exited_does_not_add_to_its_successor() {
    let (program, deployment) = (Workload::new("serves.c").build(), Deployment::new(CONFIG));
    let agent = deployment.start();
    let run = |requests| {
        let server = serve(deployment.cgroup.command(&program), [requests, 0, 1016]);
        run_round(&server, 1);
        (0..3).for_each(|_| agent.wait_for_a_new_window());
        server
    };
    let first = run(49_152);
    // Without a window between them in which nothing runs.
    let _bystander = serve(deployment.cgroup.command(&program), [0, 0, 0]);
    let first_pid = { first }.pid().to_string();
    let _second = run(16_384);
    agent.stop();

    let merged = |words: &[&str]| {
        let mut merge = rootward();
        merge.current_dir(deployment.path("")).args(["merge", "state", "-o", "out.pb.gz"]);
        merge.args(words).succeeds();
        mib(&Profile::read(deployment.path("out.pb.gz")), "resident", "serve")
    };
    assert_within!(merged(&[]), 13.0..19.0, "MiB of all");
    assert_within!(
        merged(&["--where", &format!("pid={first_pid}")]),
        45.0..51.0,
        "MiB of the first"
    );
}

#[test]
#[ignore = "needs a guest, where cgroup v2 has the memory controller"]
fn the_last_profile_of_a_process_that_is_killed_for_lack_of_memory_is_kept() {
    let (program, deployment) = (Workload::new("serves.c").build(), Deployment::new(CONFIG));
    require_guest();
    fs::write(deployment.cgroup.path().with_file_name("cgroup.subtree_control"), "+memory")
        .unwrap();
    fs::write(deployment.cgroup.path().join("memory.max"), "48M").unwrap();
    let agent = deployment.start();
    // One that is killed for another reason is not kept.
    drop(serve(deployment.cgroup.command(&program), [1, 0, 1]));
    let server = serve(deployment.cgroup.command(&program), [32_768, 0, 4080]);
    server.signal(libc::SIGUSR1);
    wait_until("the log to name the profile", || agent.log().contains("its last profile is"));

    let [path] = &deployment.files("out-of-memory")[..] else { panic!("{}", agent.log()) };
    let killed = format!("serves (pid {})", server.pid());
    assert!(
        agent.log().contains(&format!("killed {killed} for lack of memory")),
        "{}",
        agent.log()
    );
    assert!(agent.log().contains(path.to_str().unwrap()));
    let leaked = mib(&Profile::read(path), "resident", "serve");
    assert_within!(leaked, 40.0..49.0, "MiB");
    let report = rootward().arg("report").arg(path).succeeds();
    assert!(
        format!("{report}").contains(&format!("killed {killed} for lack of memory")),
        "{report}"
    );
}
