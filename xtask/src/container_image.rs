//! The container image, as one archive that is both an OCI layout and what `docker load` reads.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::{setup, workspace};

/// The same files give the same bytes.
const TAR: [&str; 6] =
    ["--create", "--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner"];

pub fn build(binary: &Path, version: &str, archive: &Path) -> Result<()> {
    let (shell, work) = (workspace::shell()?, tempfile::tempdir()?);
    let [root, layout] = ["root", "layout"].map(|name| work.path().join(name));
    stage(&shell, binary, &root)?;
    let files = cmd!(shell, "tar {TAR...} --directory {root} .").quiet().output()?.stdout;
    let packed = cmd!(shell, "gzip --no-name").stdin(&files).quiet().output()?.stdout;

    // Stores a blob, and gives its descriptor and its path.
    let add = |kind: &str, bytes: &[u8]| -> Result<(Value, String)> {
        let hash = sha256(&shell, bytes)?;
        let path = format!("blobs/sha256/{hash}");
        shell.write_file(layout.join(&path), bytes)?;
        let media_type = format!("application/vnd.oci.image.{kind}");
        let digest = format!("sha256:{hash}");
        Ok((json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() }), path))
    };
    let (layer, layer_path) = add("layer.v1.tar+gzip", &packed)?;
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": ["/usr/bin/rootward"],
            "Cmd": ["agent"],
            "Env": ["PATH=/usr/bin"],
            "Labels": {
                "org.opencontainers.image.title": "rootward",
                "org.opencontainers.image.version": version,
            },
        },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&shell, &files)?)] },
    });
    let (config, config_path) = add("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = add("manifest.v1+json", manifest.to_string().as_bytes())?;
    // A name without a registry would stand for one on Docker Hub.
    let name = format!("localhost/rootward:{version}");
    manifest["annotations"] =
        json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });
    for (file, content) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        (
            "manifest.json",
            json!([{ "Config": config_path, "RepoTags": [name], "Layers": [layer_path] }]),
        ),
    ] {
        shell.write_file(layout.join(file), content.to_string())?;
    }
    let names = ["blobs", "index.json", "manifest.json", "oci-layout"];
    Ok(cmd!(
        shell,
        "tar {TAR...} --mode=u=rwX,go=rX --file {archive} --directory {layout} {names...}"
    )
    .quiet()
    .run()?)
}

fn stage(shell: &Shell, binary: &Path, root: &Path) -> Result<()> {
    cmd!(shell, "install -D {binary} {root}/usr/bin/rootward").quiet().run()?;
    cmd!(
        shell,
        "install -D -t {root}/usr/share/doc/rootward --mode=644 LICENSE-APACHE LICENSE-MIT"
    )
    .quiet()
    .run()?;
    shell.write_file(root.join("etc/ssl/certs/ca-certificates.crt"), public_authorities(shell)?)?;
    shell.create_dir(root.join("var/lib"))?;
    cmd!(shell, "chmod --recursive u=rwX,go=rX {root}").quiet().run()?;
    Ok(cmd!(shell, "install -d --mode=1777 {root}/tmp").quiet().run()?)
}

/// Mozilla's, as Debian packs them. The builder's own bundle may hold private ones too.
fn public_authorities(shell: &Shell) -> Result<String> {
    setup::debian_packages(&["ca-certificates"])?;
    let files = shell.read_dir("/usr/share/ca-certificates/mozilla")?;
    ensure!(!files.is_empty(), "the package ca-certificates has no certificates");
    files.iter().map(|file| Ok(fs::read_to_string(file)?.trim().to_owned() + "\n")).collect()
}

fn sha256(shell: &Shell, bytes: &[u8]) -> Result<String> {
    let line = cmd!(shell, "sha256sum").stdin(bytes).quiet().read()?;
    Ok(line.split(' ').next().context("sha256sum printed nothing")?.into())
}
