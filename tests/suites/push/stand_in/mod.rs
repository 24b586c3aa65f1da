//! A loopback server that takes all four kinds of push as strictly as the real ones, and fails on request.

mod otlp;
mod pprof;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read as _;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt as _, Full};
use rootward_tests::spare_address;
use tokio::sync::{oneshot, watch};

const ROUTES: [(&str, &str, &str); 4] = [
    ("pyroscope", "/push.v1.PusherService/Push", "application/proto"),
    ("parca", "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw", GRPC),
    (
        "otlp-grpc",
        "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export",
        GRPC,
    ),
    ("otlp-http", "/v1development/profiles", "application/x-protobuf"),
];
const GRPC: &str = "application/grpc";

/// One value of one sample, as a collector would keep it.
#[derive(Clone, Debug)]
pub struct Row {
    pub start: i64,
    pub sample_type: String,
    pub labels: BTreeMap<String, String>,
    /// `root;…;leaf`
    pub stack: String,
    pub value: i64,
}

impl Row {
    pub fn service(&self) -> &str {
        let name = self.labels.get("service_name").or(self.labels.get("service.name"));
        name.expect("each sample has a service")
    }
}

/// Parca adds up over time whatever has a duration.
fn check_duration(sample_type: &str, has_duration: bool) -> anyhow::Result<()> {
    let is_gauge = ["resident", "inuse_space", "inuse_objects"].contains(&sample_type);
    anyhow::ensure!(has_duration != is_gauge, "{sample_type} has the wrong kind of duration");
    Ok(())
}

#[derive(Clone, Copy, Default)]
pub enum Behavior {
    #[default]
    Accept,
    Answer(u16),
    Hang,
    /// Answers none until this many requests wait, then takes every other one, and after that none.
    Gather(usize),
    /// Answers with this status to each request that holds a sample of this service.
    Refuse(&'static str, u16),
}

/// The kind, the millisecond, the sample type and the labels.
type SeriesAndTime = (&'static str, i64, String, BTreeMap<String, String>);

#[derive(Default)]
struct Store {
    behavior: Behavior,
    gathered: watch::Sender<usize>,
    required: Vec<(String, String)>,
    rows: BTreeMap<&'static str, Vec<Row>>,
    /// The request that brought each series and time.
    origins: BTreeMap<SeriesAndTime, Bytes>,
    complaints: BTreeSet<String>,
}

impl Store {
    fn take(&mut self, kind: &'static str, headers: &HeaderMap, body: &Bytes) -> Result<()> {
        let rows = decode(kind, headers, body)?;
        for row in rows.iter().filter(|_| kind != "parca") {
            let key = (kind, row.start / 1_000_000, row.sample_type.clone(), row.labels.clone());
            let first = self.origins.entry(key).or_insert_with(|| body.clone());
            let is_same = first.as_ptr() == body.as_ptr() || first == body;
            ensure!(is_same, "Pyroscope would keep only the first profile of this series and time");
        }
        self.rows.entry(kind).or_default().extend(rows);
        Ok(())
    }
}

pub struct Collector {
    pub address: SocketAddr,
    store: Arc<Mutex<Store>>,
    /// The thread serves until the sender is dropped.
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Collector {
    pub fn start() -> Self {
        Self::start_at(spare_address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let mut collector = Self { address, store: Arc::default(), server: None };
        collector.come_back();
        collector
    }

    /// Closes its port and all its connections.
    pub fn go_away(&mut self) {
        if let Some((keep_serving, thread)) = self.server.take() {
            drop(keep_serving);
            thread.join().unwrap();
        }
    }

    pub fn come_back(&mut self) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(self.address)).unwrap();
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::max(4 << 20));
        runtime.spawn(axum::serve(listener, router.with_state(self.store.clone())).into_future());
        let (keep_serving, end) = oneshot::channel();
        self.server = Some((keep_serving, thread::spawn(move || drop(runtime.block_on(end)))));
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_behavior(&self, behavior: Behavior) {
        self.store().behavior = behavior;
    }

    /// Requests without these headers get a 401 that quotes all of theirs.
    pub fn require(&self, headers: &[(&str, &str)]) {
        self.store().required =
            headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    }

    pub fn rows(&self, kind: &str) -> Vec<Row> {
        self.store().rows.get(kind).cloned().unwrap_or_default()
    }

    /// A sample type's totals by stack.
    pub fn folded(&self, kind: &str, sample_type: &str) -> BTreeMap<String, i64> {
        self.totals(kind, sample_type, |row| row.stack)
    }

    /// The CPU samples of each window, by its start.
    pub fn windows(&self, kind: &str) -> BTreeMap<i64, i64> {
        self.totals(kind, "samples", |row| row.start)
    }

    fn totals<K: Ord>(&self, kind: &str, sample_type: &str, key: fn(Row) -> K) -> BTreeMap<K, i64> {
        let mut totals = BTreeMap::new();
        for row in self.rows(kind).into_iter().filter(|row| row.sample_type == sample_type) {
            let value = row.value;
            *totals.entry(key(row)).or_default() += value;
        }
        totals
    }

    /// Why requests were invalid.
    pub fn complaints(&self) -> BTreeSet<String> {
        self.store().complaints.clone()
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.go_away();
    }
}

async fn answer(
    State(store): State<Arc<Mutex<Store>>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let behavior = store.lock().unwrap().behavior;
    match behavior {
        Behavior::Accept => {}
        Behavior::Answer(status) => return StatusCode::from_u16(status).unwrap().into_response(),
        Behavior::Refuse(service, status) => {
            let kind = ROUTES.iter().find(|route| route.1 == uri.path()).unwrap().0;
            if decode(kind, &headers, &body).unwrap().iter().any(|row| row.service() == service) {
                return StatusCode::from_u16(status).unwrap().into_response();
            }
        }
        Behavior::Hang => return std::future::pending().await,
        Behavior::Gather(count) => {
            let gathered = store.lock().unwrap().gathered.clone();
            gathered.send_modify(|gathered| *gathered += 1);
            let place = *gathered.borrow();
            gathered.subscribe().wait_for(|&gathered| gathered >= count).await.unwrap();
            if place > count || place % 2 == 1 {
                return StatusCode::TOO_MANY_REQUESTS.into_response();
            }
        }
    }
    let mut store = store.lock().unwrap();
    let has = |name: &str, value: &str| headers.get(name).is_some_and(|sent| sent == value);
    if !store.required.iter().all(|(name, value)| has(name, value)) {
        let quoted = [headers.get("authorization"), headers.get("x-api-key")];
        return (StatusCode::UNAUTHORIZED, format!("who is {quoted:?}?")).into_response();
    }
    let Some(&(kind, _, content_type)) = ROUTES.iter().find(|route| route.1 == uri.path()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    if !has("content-type", content_type) {
        return StatusCode::UNSUPPORTED_MEDIA_TYPE.into_response();
    }
    let complaint = store.take(kind, &headers, &body).err();
    let is_valid = complaint.is_none();
    store.complaints.extend(complaint.map(|cause| format!("{kind}: {cause:#}")));
    match (content_type, is_valid) {
        (GRPC, _) => grpc_answer(if is_valid { "0" } else { "3" }),
        (_, true) => [("content-type", content_type)].into_response(),
        (_, false) => StatusCode::BAD_REQUEST.into_response(),
    }
}

fn grpc_answer(status: &'static str) -> Response {
    let status = ("grpc-status".parse().unwrap(), HeaderValue::from_static(status));
    let trailers = std::future::ready(Some(Ok(HeaderMap::from_iter([status]))));
    let empty_message = Full::new(Bytes::from_static(&[0; 5]));
    ([("content-type", GRPC)], Body::new(empty_message.with_trailers(trailers))).into_response()
}

fn decode(kind: &str, headers: &HeaderMap, body: &[u8]) -> Result<Vec<Row>> {
    let is_gzip = |header| headers.get(header).is_some_and(|coding| coding == "gzip");
    let (is_packed, message) = if matches!(kind, "parca" | "otlp-grpc") {
        let (&[flag, ref length @ ..], message) = body.split_first_chunk::<5>().context("empty")?;
        ensure!(u32::from_be_bytes(*length) as usize == message.len(), "a wrong gRPC length");
        ensure!(flag == 0 || is_gzip("grpc-encoding"), "compressed, with no grpc-encoding");
        (flag == 1, message)
    } else {
        (is_gzip("content-encoding"), body)
    };
    let message = if is_packed { inflate(message)? } else { message.to_vec() };
    ensure!(message.len() <= 4 << 20, "the message is larger than 4 MiB");
    match kind {
        "pyroscope" => pprof::pyroscope(&message),
        "parca" => pprof::parca(&message),
        _ => otlp::rows(&message),
    }
}

fn inflate(gzipped: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(gzipped).read_to_end(&mut plain)?;
    Ok(plain)
}
