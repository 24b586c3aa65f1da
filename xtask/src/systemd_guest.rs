//! `cargo xtask systemd-guest`: the .deb on a fresh Debian 12 with systemd, in QEMU.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use rootward_tests::Workload;
use xshell::cmd;

use crate::guest::{self, Image, Kernel};
use crate::workspace::{release_binary, root, shell};
use crate::{package, setup};

const PASSED: &str = "The service passed";
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// Services cannot have mount namespaces on the kernel's first root, so Debian gets a mount of its own.
const INIT: &str = "#!/busybox sh
/busybox mount --bind /debian /debian
cd /debian
/busybox mount --move . /
exec /busybox chroot . /lib/systemd/systemd
";

const UNIT: &str = "[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/bin/sh /root/trial.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
";

#[derive(clap::Args)]
pub struct Args {
    /// The kernel to boot
    #[arg(long, default_value = "6.1")]
    kernel: Kernel,
}

pub fn run(args: Args) -> Result<()> {
    setup::debian_packages(&[guest::PACKAGES, &["gcc", "libc6-dev", "mmdebstrap"]].concat())?;
    let (image, shell, system) = (Image::new()?, shell()?, debian()?);
    let staged = shell.create_dir(image.staged("/debian"))?;
    cmd!(shell, "tar --extract --file {system} --directory {staged} --exclude=./dev/*").run()?;
    image.copy(package::deb(&release_binary()?)?, "/debian/root/rootward.deb")?;
    image.copy(Workload::new("pulse.c").flags(["-static"]).build(), "/debian/root/pulse")?;
    image.copy(root().join("packaging/trial.sh"), "/debian/root/trial.sh")?;
    image.copy(which::which("busybox")?, "/busybox")?;
    image.copy(which::which("busybox")?, "/debian/usr/bin/busybox")?;
    image.script("/init", INIT)?;
    fs::write(staged.join("etc/systemd/system/trial.service"), UNIT)?;

    let parameters = "systemd.unit=trial.service systemd.show_status=0 systemd.firstboot=0";
    let console = args.kernel.boot(&image.pack()?, parameters, TIME_LIMIT)?;
    ensure!(console.contains(PASSED), "the service failed its trial");
    Ok(())
}

/// The least Debian that has systemd, as an archive.
fn debian() -> Result<PathBuf> {
    let folder = setup::cached("debian-12", |folder| {
        let shell = shell()?;
        let archive = shell.create_dir(folder)?.join("root.tar");
        let slim =
            ["doc", "man", "locale"].map(|it| format!("--dpkgopt=path-exclude=/usr/share/{it}/*"));
        let options = ["--quiet", "--variant=essential", "--include=systemd,dbus"];
        Ok(cmd!(shell, "mmdebstrap {options...} {slim...} bookworm {archive}").run()?)
    })?;
    Ok(folder.join("root.tar"))
}
