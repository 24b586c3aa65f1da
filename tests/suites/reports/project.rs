//! A folder that anyone may write to, in which a test builds a program whose source it controls.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rootward_tests::{CommandExt as _, rootward, scratch};
use tempfile::TempDir;

use crate::page::unpacked;

/// Only the text has it.
pub const COMPILED: &str = "words of the real file";
/// Only the machine code has it, since the text spells it in decimal.
pub const CONSTANT: &str = "0x1badc0de";

pub struct Project(TempDir);

impl Project {
    /// Holds `src/app.c`, which spends its time in `hot`, inlined into `main`.
    pub fn new() -> Self {
        let project = Self(scratch());
        fs::set_permissions(project.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let source = format!(
            "static volatile int sink;
             static inline __attribute__((always_inline)) void hot(void) {{
                 for (int i = 0; i < 200000000; i++) sink = 464371934; /* {COMPILED} */
             }}
             int main(void) {{ hot(); }}\n"
        );
        fs::write(project.shell("mkdir src").path("src/app.c"), source).unwrap();
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> &Self {
        let script = format!("umask 022; {script}");
        Command::new("sh").args(["-ec", &script]).current_dir(&self.0).succeeds();
        self
    }

    /// `words` are parted by spaces.
    pub fn rootward(&self, words: &str) -> Command {
        let mut command = rootward();
        command.current_dir(&self.0).args(words.split(' '));
        command
    }

    /// As if the user `nobody` had called sudo.
    pub fn sudo(&self, words: &str) -> Command {
        let mut command = self.rootward(words);
        command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
        command
    }

    /// What `command` writes to `p.html`.
    #[track_caller]
    pub fn page(&self, command: &mut Command) -> String {
        command.succeeds();
        unpacked(&self.path("p.html"))
    }
}
