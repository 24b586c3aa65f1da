//! What the unit relies on and what it grants. `cargo xtask systemd-guest` tries it under systemd itself.

use std::os::unix::fs::chown;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use rootward_tests::{Agent, CommandExt, Deployment, Sample, repository, rootward_path};

use crate::{BRISK, stripped_pulse};

const NOBODY: u32 = 65534;
const AGENT_USER: u32 = 65533;

fn unit_setting(key: &str) -> Option<String> {
    let unit = fs::read_to_string(repository().join("packaging/rootward.service")).unwrap();
    unit.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
}

#[test]
fn it_tells_systemd_of_its_start_its_health_a_reload_and_its_end() {
    let deployment = Deployment::new("interval = '20m'");
    let systemd = UnixDatagram::bind(deployment.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let next = || {
        let mut message = [0; 4096];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let next_news = || std::iter::repeat_with(next).find(|it| !it.starts_with("WATCHDOG")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"WATCHDOG_PID=$$ WATCHDOG_USEC=600000 exec "$@""#, "sh"]);
    shell.arg(rootward_path());
    let agent = deployment.aim(shell).env("NOTIFY_SOCKET", deployment.path("notify")).start();

    assert!(next().starts_with("READY=1\nSTATUS=sampling at 19 Hz"));
    assert_eq!([next(), next(), next()], ["WATCHDOG=1\n"; 3]);
    // systemd waits for the end of a reload, even of one that is refused.
    deployment.configure("interval = 0");
    agent.signal(libc::SIGHUP);
    assert!(next_news().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert!(next_news().starts_with("READY=1\n"));
    agent.signal(libc::SIGTERM);
    assert_eq!(next_news(), "STOPPING=1\n");
    agent.wait().expect_code(0);
}

/// The agent as a user of its own, with capabilities named as in `CAP_BPF`.
fn unprivileged(deployment: &Deployment, capabilities: &[&str]) -> Command {
    fs::create_dir_all(deployment.state()).unwrap();
    chown(deployment.state(), Some(AGENT_USER), None).unwrap();
    let list: String = capabilities.iter().map(|name| name.replace("CAP_", ",+")).collect();
    let mut setpriv = Command::new("setpriv");
    setpriv.args(["reuid", "regid"].map(|id| format!("--{id}={AGENT_USER}")));
    setpriv.args(["inh", "ambient"].map(|set| format!("--{set}-caps=-all{}", list.to_lowercase())));
    setpriv.args(["--clear-groups", "--no-new-privs"]).arg(rootward_path());
    let mut agent = deployment.aim(setpriv);
    agent.env_remove("HOME");
    agent
}

#[test]
fn the_units_capabilities_name_another_users_program_and_each_is_needed() {
    let granted = unit_setting("AmbientCapabilities").unwrap();
    assert_eq!(unit_setting("CapabilityBoundingSet").unwrap(), granted);
    let mut granted: Vec<_> = granted.split(' ').collect();
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let needs_drop_in = paranoia.trim().parse::<i32>().unwrap() > 2;
    granted.extend(needs_drop_in.then_some("CAP_SYS_ADMIN"));

    let deployment = Deployment::new(&format!("{BRISK}events = ['cpu', 'wait']"));
    let program = stripped_pulse(&deployment);
    chown(program.parent().unwrap(), Some(NOBODY), None).unwrap();
    // Started by the loader and then deleted, it is as hard to reach as a library after an upgrade.
    let mut loader = deployment.cgroup.command("/lib64/ld-linux-x86-64.so.2");
    let load = loader.arg(&program).uid(NOBODY).gid(NOBODY).start();
    let maps = || fs::read_to_string(format!("/proc/{}/maps", load.pid())).unwrap();
    rootward_tests::wait_until("the program to be loaded", || maps().contains("libc.so"));
    fs::remove_file(program).unwrap();

    let is_named = |sample: &Sample| {
        let in_kernel = sample.frames.iter().any(|frame| frame.is_kernel());
        sample.is_whole() && sample.has("rest") && in_kernel && sample.has("hrtimer_nanosleep")
    };
    let gives_names = |capabilities: &[&str]| {
        let agent = Agent::start(&mut unprivileged(&deployment, capabilities));
        agent.capture(1).sum("off_cpu", is_named) > 0
    };
    assert!(gives_names(&granted));
    // CAP_SYS_ADMIN stands in for some of the others.
    for &needed in granted.iter().filter(|_| !needs_drop_in) {
        let others: Vec<_> = granted.iter().copied().filter(|&other| other != needed).collect();
        if ["CAP_BPF", "CAP_PERFMON"].contains(&needed) {
            assert!(unprivileged(&deployment, &others).fails(2).contains(needed));
        } else {
            assert!(!gives_names(&others), "it works without {needed}");
        }
    }
}

/// What `RestrictSUIDSGID` does.
fn block_openat2() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_openat2 as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the steps during the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[test]
fn a_sandbox_that_blocks_openat2_is_named_and_the_unit_sets_none() {
    assert_eq!(["DynamicUser", "RestrictSUIDSGID"].map(unit_setting), [None, None]);
    let deployment = Deployment::new("");
    assert!(!deployment.start().stop().stderr.contains("WARN"));
    let mut command = deployment.command();
    // SAFETY: the function makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(block_openat2) };
    assert!(Agent::start(&mut command).stop().stderr.contains("openat2 is blocked"));
}
