//! `rootward top`, in tmux.

use std::process::Command;

use rootward_tests::{CommandExt, Profile, Workload, rootward, rootward_path, scratch, wait_until};
use tempfile::TempDir;

/// A server of its own, with one pane.
struct Tmux(TempDir);

impl Tmux {
    fn start(script: &str) -> Self {
        let tmux = Self(scratch());
        let mut new =
            tmux.command(&["new-session", "-d", "-x", "100", "-y", "20", "sh", "-c", script]);
        assert!(new.output().unwrap().status.success());
        tmux
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .current_dir(&self.0)
            .env_clear()
            .envs(std::env::vars_os().filter(|it| it.0 == "PATH"));
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket")).args(words);
        command
    }

    /// Gives the screen once it has all these texts.
    #[track_caller]
    fn press(&self, keys: &[&str], texts: &[&str]) -> String {
        keys.iter().for_each(|key| drop(self.command(&["send-keys", key]).succeeds()));
        let mut screen = String::new();
        wait_until(&format!("{texts:?} on the screen"), || {
            screen = self.command(&["capture-pane", "-p"]).succeeds().stdout;
            assert!(!screen.contains("rootward: "), "{screen}");
            texts.iter().all(|text| screen.contains(text))
        });
        screen
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).output();
    }
}

#[test]
fn host_top_lists_filters_pauses_saves_and_leaves_the_terminal_as_it_was() {
    let (top, program) = (rootward_path(), Workload::new("stall.c").build());
    let tmux = Tmux::start(&format!(
        "modes=$(stty -g); echo before; '{}' top -F 999 -e cpu,wait -o shown.pb.gz -- '{}' 120
         echo status $?; [ $modes = $(stty -g) ] && echo restored; sleep 120",
        top.display(),
        program.display()
    ));
    tmux.press(&[], &["cpu: ", "Functions", "compute"]);
    let paused = tmux.press(&["Space"], &["PAUSED"]);
    let filtered = tmux.press(&["/", "COMPUTE", "Enter"], &["with \"COMPUTE\"", "q quit"]);
    assert!(!filtered.contains("serve"), "{filtered}");
    tmux.press(&["Enter"], &["Callers of compute", "100.0%  serve"]);
    tmux.press(&["s"], &["Saved shown.pb.gz"]);
    let saved = Profile::read(tmux.0.path().join("shown.pb.gz"));
    assert!(!saved.samples.is_empty() && saved.samples.iter().all(|it| it.has("compute")));

    tmux.press(&["Escape"], &["Functions with"]);
    tmux.press(&["p"], &["Processes", "100.0%  stall "]);
    let still = tmux.press(&["t"], &["Threads", "server "]);
    assert_eq!(still.lines().next(), paused.lines().next());
    tmux.press(&["/", "server", "Enter", "Enter"], &["Functions in server ", "compute"]);
    let waits = tmux.press(&["t", "e"], &["off_cpu: ", "waiting for work, not shown", "Threads"]);
    assert!(!waits.contains("spare"), "{waits}");
    tmux.press(&["i", "Space"], &["spare "]);
    tmux.command(&["resize-window", "-x", "30", "-y", "5"]).succeeds();
    tmux.press(&[], &["…"]);
    tmux.command(&["resize-window", "-x", "100", "-y", "20"]).succeeds();
    let after = tmux.press(&["q"], &["before", "status 0", "restored"]);
    assert!(!after.contains("Threads"), "{after}");
}

#[test]
fn host_without_a_terminal_it_prints_one_table_or_says_how() {
    let program = Workload::new("split.c").build();
    let top = |flags: &[&str]| {
        let mut top = rootward();
        top.arg("top").args(flags).arg("--").arg(&program).arg("0.5");
        top
    };
    assert!(top(&[]).fails(1).contains("--once"));
    let table = top(&["--once", "-d", "60", "-n", "1"]).succeeds().stdout;
    assert!(table.starts_with("cpu: ") && table.trim_end().ends_with("burn"), "{table}");
    let folded = top(&["--once", "-d", "60", "-o", "-", "--format", "folded"]).succeeds().stdout;
    assert!(folded.lines().any(|line| line.contains(";main;")), "{folded}");
}
