//! Debian's packages.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::{as_root, shell};

/// Packages' scripts start no daemon while this program exits with 101.
const DAEMON_POLICY: &str = "/usr/sbin/policy-rc.d";
const APT_GET: [&str; 5] = ["apt-get", "-qq", "--yes", "-o", "DPkg::Lock::Timeout=600"];

/// Installs those of `packages` that are missing, and starts none of their daemons.
pub fn debian_packages(packages: &[&str]) -> Result<()> {
    if which::which("apt-get").is_err() {
        eprintln!(
            "This is not Debian, so install your system's equivalents of: {}",
            packages.join(" ")
        );
        return Ok(());
    }
    let shell = shell()?;
    let format = "${db:Status-Status} ${Package}\n";
    let known = cmd!(shell, "dpkg-query --show --showformat {format} {packages...}");
    let known = known.quiet().ignore_status().ignore_stderr().read()?;
    let installed: Vec<_> =
        known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> =
        packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }

    eprintln!("Missing: {}. Installing with apt-get", missing.join(" "));
    update_lists(&shell);
    let _no_daemons = NoDaemons::begin(&shell)?;
    let install = as_root(&shell, ["DEBIAN_FRONTEND=noninteractive"]).args(APT_GET);
    Ok(install.args(["install", "--no-install-recommends"]).args(missing).ignore_stdout().run()?)
}

/// Unpacks a package's files into `folder`, without installing it.
pub fn unpack_debian_package(package: &str, folder: &Path) -> Result<()> {
    ensure!(which::which("apt-get").is_ok(), "fetching {package} needs Debian's apt-get");
    let shell = shell()?;
    update_lists(&shell);
    let downloads = tempfile::tempdir()?;
    shell.change_dir(downloads.path());
    cmd!(shell, "apt-get -qq -o APT::Sandbox::User=root download {package}").run()?;
    let archive =
        shell.read_dir(".")?.pop().with_context(|| format!("apt-get downloaded no {package}"))?;
    Ok(cmd!(shell, "dpkg-deb --extract {archive} {folder}").run()?)
}

/// The first package that a metapackage, such as `linux-image-cloud-amd64`, depends on.
pub fn real_package(metapackage: &str) -> Result<String> {
    let shell = shell()?;
    update_lists(&shell);
    let relations = cmd!(shell, "apt-cache depends {metapackage}").env("LC_ALL", "C").read()?;
    let first = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(first.with_context(|| format!("apt knows no {metapackage}"))?.to_owned())
}

fn update_lists(shell: &Shell) {
    static UPDATED: Once = Once::new();
    // One unreachable source fails the update. If we needed that source, the next step says so.
    UPDATED.call_once(|| drop(as_root(shell, APT_GET).arg("update").run()));
}

/// Holds a policy that forbids starting daemons, unless the administrator has one of their own.
struct NoDaemons<'a>(&'a Shell);

impl<'a> NoDaemons<'a> {
    fn begin(shell: &'a Shell) -> Result<Option<Self>> {
        if Path::new(DAEMON_POLICY).exists() {
            return Ok(None);
        }
        let policy = tempfile::NamedTempFile::new()?;
        fs::write(&policy, "#!/bin/sh\nexit 101\n")?;
        fs::set_permissions(&policy, fs::Permissions::from_mode(0o755))?;
        as_root(shell, ["cp"]).arg(policy.path()).arg(DAEMON_POLICY).quiet().run()?;
        Ok(Some(Self(shell)))
    }
}

impl Drop for NoDaemons<'_> {
    fn drop(&mut self) {
        if let Err(error) = as_root(self.0, ["rm", DAEMON_POLICY]).quiet().run() {
            eprintln!("Remove {DAEMON_POLICY}, or no package will start its daemon: {error}");
        }
    }
}
