//! `cargo xtask package`: the static binary, a .deb, an .rpm, an image and a Helm chart, from the files in `packaging`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{container_image, setup, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<()> {
    let binary = workspace::release_binary()?;
    let plain = output(&format!("rootward-{VERSION}-x86_64-linux"))?;
    fs::copy(&binary, &plain)?;
    for package in [plain, deb(&binary)?, rpm(&binary)?, image(&binary)?, chart()?] {
        println!("{}", package.display());
    }
    Ok(())
}

pub fn deb(binary: &Path) -> Result<PathBuf> {
    let shell = workspace::shell()?;
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    stage(&shell, binary, &root, "vendor-completions")?;
    let drop_ins = root.join("usr/lib/systemd/system/rootward.service.d");
    cmd!(shell, "install -D --mode=644 -t {drop_ins} packaging/deb/perf-event-paranoid.conf")
        .quiet()
        .run()?;

    let usage = cmd!(shell, "du --summarize --apparent-size -k {root}").quiet().read()?;
    let kib = usage.split_whitespace().next().context("du printed nothing")?;
    let control = shell
        .read_file("packaging/deb/control")?
        .replace("@VERSION@", VERSION)
        .replace("@KIB@", kib);
    let meta = root.join("DEBIAN");
    let scripts = ["postinst", "prerm", "postrm"].map(|script| format!("packaging/deb/{script}"));
    cmd!(shell, "install -D --mode=755 -t {meta} {scripts...}").quiet().run()?;
    shell.copy_file("packaging/deb/conffiles", &meta)?;
    shell.write_file(meta.join("control"), control)?;
    make_readable(&shell, &root)?;

    let package = output(&format!("rootward_{VERSION}_amd64.deb"))?;
    // Every dpkg reads gzip.
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {package}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(package)
}

pub fn rpm(binary: &Path) -> Result<PathBuf> {
    setup::debian_packages(&["rpm"])?;
    let shell = workspace::shell()?;
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    stage(&shell, binary, &root, "site-functions")?;
    make_readable(&shell, &root)?;
    let macros = [
        format!("rootward_version {VERSION}"),
        format!("staged {}", root.display()),
        format!("_topdir {}", work.path().display()),
        "_buildhost localhost".to_owned(),
        "_binary_payload w6.gzdio".to_owned(),
    ];
    let defines = macros.iter().flat_map(|definition| ["--define", definition]);
    cmd!(shell, "rpmbuild --quiet -bb {defines...} packaging/rpm/rootward.spec").quiet().run()?;

    let name = format!("rootward-{VERSION}-1.x86_64.rpm");
    let package = output(&name)?;
    fs::copy(work.path().join("RPMS/x86_64").join(name), &package)?;
    Ok(package)
}

pub fn image(binary: &Path) -> Result<PathBuf> {
    let archive = output(&format!("rootward-{VERSION}-image.tar"))?;
    container_image::build(binary, VERSION, &archive).map(|()| archive)
}

fn chart() -> Result<PathBuf> {
    let (shell, archive) = (workspace::shell()?, output(&format!("rootward-{VERSION}.tgz"))?);
    let is_current = shell
        .read_file("packaging/helm/rootward/Chart.yaml")?
        .contains(&format!("appVersion: {VERSION}\n"));
    ensure!(is_current, "the chart's appVersion is not {VERSION}");
    cmd!(shell, "tar --create --gzip --owner=0 --group=0 --file {archive} --directory packaging/helm rootward").quiet().run()?;
    Ok(archive)
}

/// Lays out what both packages hold. Their systems differ in the folder where zsh looks.
fn stage(shell: &Shell, binary: &Path, root: &Path, zsh_folder: &str) -> Result<()> {
    let headers = cmd!(shell, "readelf --program-headers {binary}").quiet().read()?;
    ensure!(!headers.contains("INTERP"), "{} is not statically linked", binary.display());
    for (source, place) in [
        (binary, "usr/bin/rootward"),
        (Path::new("packaging/agent.toml"), "etc/rootward/agent.toml"),
        (Path::new("packaging/rootward.service"), "usr/lib/systemd/system/rootward.service"),
    ] {
        let place = root.join(place);
        shell.create_dir(place.parent().context("a file lies in a folder")?)?;
        shell.copy_file(source, place)?;
    }

    let library = root.join("usr/lib/rootward");
    cmd!(shell, "{binary} preload-path --dir {library}").quiet().ignore_stdout().run()?;

    let share = root.join("usr/share");
    let manual = shell.create_dir(share.join("doc/rootward"))?;
    cmd!(shell, "cp --recursive README.md LICENSE-APACHE LICENSE-MIT docs {manual}")
        .quiet()
        .run()?;

    let pages = shell.create_dir(share.join("man/man1"))?;
    cmd!(shell, "{binary} manual pages {pages}").quiet().run()?;
    cmd!(shell, "gzip --best --no-name --recursive {pages}").quiet().run()?;
    for (name, place) in [
        ("bash", "bash-completion/completions/rootward"),
        ("fish", "fish/vendor_completions.d/rootward.fish"),
        ("zsh", &format!("zsh/{zsh_folder}/_rootward")),
    ] {
        shell.write_file(
            share.join(place),
            cmd!(shell, "{binary} manual completions {name}").quiet().output()?.stdout,
        )?;
    }
    Ok(())
}

/// Undoes the builder's umask.
fn make_readable(shell: &Shell, root: &Path) -> Result<()> {
    Ok(cmd!(shell, "chmod --recursive u=rwX,go=rX {root}").quiet().run()?)
}

fn output(name: &str) -> Result<PathBuf> {
    let folder = workspace::target_dir().join("package");
    fs::create_dir_all(&folder)?;
    Ok(folder.join(name))
}
