//! Whom a connection trusts, and who it says we are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use crate::limits::shipping::PEM_BYTES;
use crate::text_file;

/// For downloads.
pub fn trusting_the_host() -> Result<ClientConfig, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "its successor, aws-lc, takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub fn configure(
    url: &Url,
    ca_file: &Option<PathBuf>,
    cert_file: &Option<PathBuf>,
    key_file: &Option<PathBuf>,
) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if url.scheme() != "https" {
        let is_plain = ca_file.is_none() && cert_file.is_none();
        ensure!(is_plain, "certificates are given, but the URL does not start with https://");
    } else if let Some(path) = ca_file {
        for certificate in certificates(path)? {
            roots.add(certificate).with_context(|| format!("cannot trust {}", path.display()))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this host has no certificates to trust: give a CA file");
    }

    #[expect(deprecated, reason = "its successor, aws-lc, takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match (cert_file, key_file) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => bail!("a key file needs a certificate file"),
        (Some(certificate), key) => {
            let key = key.as_ref().unwrap_or(certificate);
            builder
                .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
                .with_context(|| format!("{} is not the certificate's key", key.display()))?
        }
    })
}

// The parser's errors quote the file, which may hold a key, so none is passed on.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = text_file::read(path, PEM_BYTES)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.with_context(|| format!("{} holds no certificate in PEM form", path.display()))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(text_file::read(path, PEM_BYTES)?.as_bytes()).ok();
    key.with_context(|| format!("{} holds no unencrypted key in PEM form", path.display()))
}
