//! The `[kubernetes]` table, and requests to the API server that it names.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use url::Url;

use super::pod::Status;
use crate::limits::kubernetes::{CONNECT_TIMEOUT, NAME_BYTES, OBJECT_BYTES};
use crate::limits::shipping::SECRET_BYTES;
use crate::{text_file, tls};

/// Where the kubelet puts a pod's credentials.
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub node: Option<String>,
    url: Option<String>,
    ca_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    pod_labels: Vec<String>,
}

pub struct Client {
    pub(super) node: String,
    /// The keys of the chosen pod labels, by our names for them.
    pub pod_labels: BTreeMap<String, String>,
    pods: Url,
    token_file: Option<PathBuf>,
    http: reqwest::Client,
}

impl Client {
    /// Reads and checks every file that the settings name, and sends nothing.
    pub fn new(mut settings: Settings) -> Result<Self> {
        let node = settings.node.context("give the node's name, as `node` or --kubernetes-node")?;
        ensure!(is_name(&node, ".-"), "a node's name is letters, digits, `-` and `.`");
        // The pod's own token goes only to its own cluster.
        let url = match settings.url {
            Some(url) => url,
            None => {
                settings.ca_file.get_or_insert(Path::new(SERVICE_ACCOUNT).join("ca.crt"));
                settings.token_file.get_or_insert(Path::new(SERVICE_ACCOUNT).join("token"));
                url_in_cluster().context("outside a pod, give the API server's `url`")?
            }
        };
        let pods = Url::parse(&format!("{}/api/v1/pods", url.trim().trim_end_matches('/'))).ok();
        let pods = pods.filter(|url| ["http", "https"].contains(&url.scheme()));
        let pods = pods.filter(|url| !url.authority().contains('@') && url.query().is_none());
        let pods =
            pods.context("`url` must start with https:// or http://, and have no user or query")?;
        let Settings { ca_file, cert_file, key_file, token_file, .. } = settings;
        let http = reqwest::Client::builder()
            .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // A proxy is set for collectors, and rarely reaches into the cluster.
            .no_proxy()
            // A connection that has timed out is not used again.
            .pool_max_idle_per_host(0)
            .tls_backend_preconfigured(tls::configure(&pods, &ca_file, &cert_file, &key_file)?)
            .build()?;
        let client =
            Self { node, pod_labels: label_names(settings.pod_labels)?, pods, token_file, http };
        client.token().map(|_| client)
    }

    pub(super) fn server(&self) -> String {
        self.pods.origin().ascii_serialization()
    }

    /// The file is read each time, since the kubelet replaces it.
    pub(super) fn token(&self) -> Result<Option<String>> {
        self.token_file.as_ref().map(|path| text_file::read_secret(path, SECRET_BYTES)).transpose()
    }

    /// Asks for this node's pods. `timeout` includes the body. A refusal downcasts to [`Status`].
    pub(super) async fn get(&self, query: &[(&str, &str)], timeout: Duration) -> Result<Body> {
        let mut url = self.pods.clone();
        let selector = format!("spec.nodeName={}", self.node);
        url.query_pairs_mut().append_pair("fieldSelector", &selector).extend_pairs(query);
        let mut request = self.http.get(url).header("accept", "application/json").timeout(timeout);
        if let Some(token) = self.token()? {
            request = request.bearer_auth(token);
        }
        let mut body = Body(request.send().await.map_err(innermost)?);
        let code = body.0.status();
        if !code.is_success() {
            let text = body.read_all(OBJECT_BYTES).await.unwrap_or_default();
            let status: Status = serde_json::from_slice(&text).unwrap_or_default();
            bail!(Status { code: code.as_u16(), ..status });
        }
        Ok(body)
    }
}

pub(super) struct Body(reqwest::Response);

impl Body {
    pub async fn chunk(&mut self) -> Result<Option<bytes::Bytes>> {
        self.0.chunk().await.map_err(innermost)
    }

    pub async fn read_all(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            ensure!(all.len() + chunk.len() <= limit, "its answer is over {} MiB", limit >> 20);
            all.extend(chunk);
        }
        Ok(all)
    }
}

fn innermost(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow!(error.without_url()).root_cause())
}

fn url_in_cluster() -> Option<String> {
    let host = env::var("KUBERNETES_SERVICE_HOST").ok().filter(|host| !host.is_empty())?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Some(format!("https://{host}:{}", env::var("KUBERNETES_SERVICE_PORT").unwrap_or("443".into())))
}

fn is_name(text: &str, signs: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
}

/// As kube-state-metrics names them. The prefix keeps a pod's author from setting a label of ours.
fn label_names(keys: Vec<String>) -> Result<BTreeMap<String, String>> {
    let mut names = BTreeMap::new();
    for key in keys {
        ensure!(
            is_name(&key, "./_-"),
            "`pod_labels` takes keys, such as \"app.kubernetes.io/name\""
        );
        let name = format!("label_{}", key.replace(['.', '/', '-'], "_"));
        ensure!(!names.contains_key(&name), "two of `pod_labels` would be called {name}");
        names.insert(name, key);
    }
    Ok(names)
}
