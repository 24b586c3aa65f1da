//! Our packages on a fresh Debian 12 with systemd, in QEMU: the .deb for `cargo xtask systemd-guest`,
//! and the image and the .rpm for the matrix.

use std::fs;
use std::path::{Path, PathBuf};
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
    let files = [(package::deb(&release_binary()?)?, "rootward.deb")];
    trial(args.kernel, ("debian-12", "systemd,dbus"), "trial.sh", &files)
}

pub fn containers() -> Result<()> {
    let binary = release_binary()?;
    let files = [(package::image(&binary)?, "image.tar"), (package::rpm(&binary)?, "rootward.rpm")];
    let system = ("debian-12-engines", "systemd,dbus,podman,crun,systemd-container,lxc,rpm");
    trial(Kernel::Linux6_1, system, "trial-containers.sh", &files)
}

/// Runs a script of `packaging`, with `files` in `/root`. `system` is as for [`debian`].
fn trial(
    kernel: Kernel,
    system: (&str, &str),
    script: &str,
    files: &[(PathBuf, &str)],
) -> Result<()> {
    setup::debian_packages(&[guest::PACKAGES, &["gcc", "libc6-dev", "mmdebstrap"]].concat())?;
    let (image, shell, system) = (Image::new()?, shell()?, debian(system)?);
    let staged = shell.create_dir(image.staged("/debian"))?;
    cmd!(shell, "tar --extract --file {system} --directory {staged} --exclude=./dev/*").run()?;
    files
        .iter()
        .try_for_each(|(file, name)| image.copy(file, Path::new("/debian/root").join(name)))?;
    image.copy(Workload::new("pulse.c").flags(["-static"]).build(), "/debian/root/pulse")?;
    image.copy(root().join("packaging").join(script), "/debian/root/trial.sh")?;
    image.copy(which::which("busybox")?, "/busybox")?;
    image.copy(which::which("busybox")?, "/debian/usr/bin/busybox")?;
    image.script("/init", INIT)?;
    fs::write(staged.join("etc/systemd/system/trial.service"), UNIT)?;

    let parameters = "systemd.unit=trial.service systemd.show_status=0 systemd.firstboot=0";
    let console = kernel.boot(&image.pack()?, parameters, TIME_LIMIT)?;
    ensure!(console.contains(PASSED), "the service failed its trial");
    Ok(())
}

/// The least Debian that has these packages, as an archive that is kept under this name.
fn debian((name, packages): (&str, &str)) -> Result<PathBuf> {
    let folder = setup::cached(name, |folder| {
        let shell = shell()?;
        let archive = shell.create_dir(folder)?.join("root.tar");
        let slim =
            ["doc", "man", "locale"].map(|it| format!("--dpkgopt=path-exclude=/usr/share/{it}/*"));
        let options = ["--quiet", "--variant=essential", "--include", packages];
        Ok(cmd!(shell, "mmdebstrap {options...} {slim...} bookworm {archive}").run()?)
    })?;
    Ok(folder.join("root.tar"))
}
