//! Listing this node's pods once, and then following their changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Client;
use super::directory::PodDirectory;
use super::pod::{Metadata, Pod, Status};
use crate::limits::kubernetes::{LIST_BYTES, LIST_TIMEOUT, OBJECT_BYTES, PAUSES, WATCH_SECONDS};
use crate::text::for_log;

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Option<Vec<Pod>>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Content<T> {
    object: T,
}

struct Watch {
    client: Arc<Client>,
    directory: Arc<PodDirectory>,
    /// How far we have come. From there the server replays what we missed, short-lived pods included.
    version: Option<String>,
    /// A lasting failure is logged once.
    is_failing: bool,
}

/// Runs until it is dropped.
pub async fn follow(client: Arc<Client>, directory: Arc<PodDirectory>) {
    let mut watch = Watch { client, directory, version: None, is_failing: false };
    let mut pause = *PAUSES.start();
    loop {
        let start = Instant::now();
        match watch.resume().await {
            Ok(()) => {}
            Err(cause) if is_version_gone(&cause) => watch.version = None,
            Err(cause) => watch.fail(&cause),
        }
        // Whatever ends a watch early, a whole cluster of agents must not come back at once.
        let has_lasted = start.elapsed() > *PAUSES.end();
        pause = if has_lasted { *PAUSES.start() } else { (2 * pause).min(*PAUSES.end()) };
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// It is too old, or too new for a server that was restored from a backup.
fn is_version_gone(cause: &anyhow::Error) -> bool {
    let status = cause.downcast_ref::<Status>();
    status.is_some_and(|it| it.code == 410 || it.message.contains("Too large resource version"))
}

impl Watch {
    async fn resume(&mut self) -> Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds = fastrand::u64(WATCH_SECONDS);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let mut body = self.client.get(&query, Duration::from_secs(seconds) + LIST_TIMEOUT).await?;
        self.directory.note_connected();
        if std::mem::take(&mut self.is_failing) {
            tracing::info!("the API server answers again");
        }
        let mut line = Vec::new();
        while let Some(chunk) = body.chunk().await? {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend(piece);
                if line.len() > OBJECT_BYTES {
                    // The next watch would only bring it again.
                    self.version = None;
                    bail!("it sent an event of over {} MiB", OBJECT_BYTES >> 20);
                } else if line.ends_with(b"\n") {
                    self.apply(std::mem::take(&mut line).trim_ascii())?;
                }
            }
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<String> {
        // The server answers for version 0 from its cache, which has an index by node.
        let mut body = self.client.get(&[("resourceVersion", "0")], LIST_TIMEOUT).await?;
        let List { metadata, items } = parse(&body.read_all(LIST_BYTES).await?)?;
        ensure!(!metadata.resource_version.is_empty(), "its list has no resource version");
        let (pods, Client { node, pod_labels, .. }) = (items.unwrap_or_default(), &*self.client);
        self.directory.mark_all_deleted();
        pods.iter().for_each(|pod| self.directory.update(pod, pod_labels, false));
        if !self.is_failing {
            tracing::info!("{} lists {} pods on the node {node}", self.client.server(), pods.len());
        }
        Ok(self.version.insert(metadata.resource_version).clone())
    }

    fn apply(&mut self, line: &[u8]) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        // After an event that cannot be read, only a new list gets past it.
        let before = self.version.take();
        let Event { kind } = parse(line)?;
        if kind == "ERROR" {
            let Content::<Status> { object } = parse(line)?;
            self.version = before;
            bail!(object);
        }
        let Content::<Pod> { object: pod } = parse(line)?;
        if kind != "BOOKMARK" {
            self.directory.update(&pod, &self.client.pod_labels, kind == "DELETED");
        }
        self.version = Some(pod.metadata.resource_version).filter(|it| !it.is_empty()).or(before);
        Ok(())
    }

    fn fail(&mut self, cause: &anyhow::Error) {
        self.directory.note_failure();
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(
                "cannot watch pods at {}, so new ones have no names; sampling goes on: {}",
                self.client.server(),
                for_log(&format!("{cause:#}"), self.client.token().unwrap_or_default().as_slice())
            );
        }
    }
}

/// The parser's error could quote a pod's environment, so only its place is passed on.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| anyhow::anyhow!("line {}, column {}", error.line(), error.column()))
        .context("its answer is not that of an API server")
}
