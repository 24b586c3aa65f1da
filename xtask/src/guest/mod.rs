//! Booting Debian's kernels in QEMU, from a root file system in memory and with no network.

mod image;

use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use image::Image;

use crate::setup;

/// What booting a guest needs on the host.
pub const PACKAGES: &[&str] = &["qemu-system-x86", "busybox-static", "cpio"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Kernel {
    pub const ALL: [Self; 2] = [Self::Linux6_1, Self::Linux6_12];

    pub fn series(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 => "6.12",
        }
    }

    /// The unpacked package, with `boot` and `lib/modules`. It is fetched once.
    pub fn files(self) -> Result<PathBuf> {
        let metapackage = match self {
            Self::Linux6_1 => "linux-image-cloud-amd64",
            Self::Linux6_12 => "linux-image-6.12-cloud-amd64",
        };
        setup::cached(&format!("linux-{}", self.series()), |folder| {
            let package = setup::real_package(metapackage)?;
            let expected = format!("linux-image-{}.", self.series());
            ensure!(
                package.starts_with(&expected),
                "apt offers {package}: the guests' kernels are Debian 12's"
            );
            setup::unpack_debian_package(&package, folder)
        })
    }

    pub fn vmlinuz(self) -> Result<PathBuf> {
        let mut files = self.files()?.join("boot").read_dir()?.flatten();
        let found = files.find(|file| file.file_name().as_encoded_bytes().starts_with(b"vmlinuz"));
        Ok(found.context("the kernel's package holds no vmlinuz")?.path())
    }

    /// Boots `initramfs` with `parameters` added to the kernel's command line, until the guest powers
    /// off. The console is shown as it comes, and returned.
    pub fn boot(self, initramfs: &Path, parameters: &str, limit: Duration) -> Result<String> {
        let mut qemu = Command::new("timeout")
            .args([
                "--foreground",
                "--signal=KILL",
                &limit.as_secs().to_string(),
                "qemu-system-x86_64",
            ])
            .args([
                "-accel",
                "tcg",
                "-cpu",
                "max",
                "-smp",
                "2",
                "-m",
                "3072",
                "-nic",
                "none",
                "-no-reboot",
            ])
            .args(["-display", "none", "-monitor", "none", "-serial", "stdio"])
            // On a busy host the timer is late, and the kernel's check of it would panic.
            .args([
                "-append",
                &format!(
                    "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check {parameters}"
                ),
            ])
            .arg("-kernel")
            .arg(self.vmlinuz()?)
            .arg("-initrd")
            .arg(initramfs)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;
        let mut console = String::new();
        for line in BufReader::new(qemu.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned() + "\n";
            print!("[{}] {line}", self.series());
            console += &line;
        }
        let status = qemu.wait()?;
        ensure!(
            status.success(),
            "Linux {} did not power off within {limit:?} ({status})",
            self.series()
        );
        Ok(console)
    }
}
