//! The routes. Probes, scrapers and scripts rely on them, so none of them may change.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::{HeaderMap, StatusCode, header};
use prometheus_client::encoding::prometheus_text;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use super::peer::Endpoints;
use crate::format::pprof;
use crate::limits::service::{CAPTURE_SECONDS, CAPTURES};
use crate::profile::ops::Merger;
use crate::service::access::{Access, carries_token};
use crate::service::control::Control;
use crate::service::metrics::Metrics;

/// What the routes see of the agent.
#[derive(Clone)]
pub struct RouteState {
    pub access: watch::Receiver<Access>,
    /// Opens profiles where no other token is set. None if the disk did not take it.
    pub local_token: Option<Arc<str>>,
    pub metrics: Arc<Metrics>,
    pub controls: mpsc::Sender<Control>,
}

/// What the routes see of a connection.
#[derive(Clone)]
pub struct Connection {
    pub ends: Endpoints,
    /// Set once it waits for a profile that it may have. Then it is not closed to make room.
    pub is_capturing: Arc<AtomicBool>,
}

#[derive(Clone)]
struct Permits {
    captures: Arc<Semaphore>,
    /// A check reads all of `/proc`, and anyone can ask for one.
    peer_checks: Arc<Semaphore>,
}

type Refusal = (StatusCode, String);

const INDEX: &str = "rootward agent\n\n/healthz\n/metrics\n/debug/pprof/profile?seconds=30\n";

/// The longest that a healthy agent is busy is while a reload loads the eBPF program.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

pub fn router(state: RouteState) -> Router {
    let [captures, peer_checks] = [CAPTURES, 1].map(|count| Arc::new(Semaphore::new(count)));
    let permits = Extension(Permits { captures, peer_checks });
    Router::new()
        .route("/metrics", get(metrics))
        .route(
            "/debug/pprof/profile",
            get(profile).layer(permits).layer(middleware::map_response(mark_for_pprof)),
        )
        .route_layer(middleware::from_fn_with_state(state.clone(), require_token))
        .route("/healthz", get(health))
        .route("/", get(INDEX))
        .with_state(state)
}

async fn require_token(State(state): State<RouteState>, request: Request, next: Next) -> Response {
    if state.access.borrow().admits(request.headers()) {
        return next.run(request).await;
    }
    let advice = "send the token of http.token_file as a bearer token, or as the password\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"rootward\"")], advice)
        .into_response()
}

async fn health(State(state): State<RouteState>) -> Result<&'static str, Refusal> {
    let (reply, health) = tokio::sync::oneshot::channel();
    state.controls.send(Control::Ping(reply)).map_err(stopping)?;
    match tokio::time::timeout(HEALTH_TIMEOUT, health).await {
        Ok(Ok(())) => Ok("ok\n"),
        Ok(Err(closed)) => Err(stopping(closed)),
        Err(_) => Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent does not answer")),
    }
}

async fn metrics(State(state): State<RouteState>) -> Result<impl IntoResponse, Refusal> {
    Ok((
        [(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)],
        state.metrics.render().map_err(failure)?,
    ))
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Span {
    seconds: Option<u64>,
}

/// The next so many seconds, as Go's `net/http/pprof` gives them.
async fn profile(
    State(state): State<RouteState>,
    Extension(Connection { ends, is_capturing }): Extension<Connection>,
    Extension(permits): Extension<Permits>,
    headers: HeaderMap,
    Query(span): Query<Span>,
) -> Result<impl IntoResponse, Refusal> {
    let seconds = span.seconds.unwrap_or(30);
    if !CAPTURE_SECONDS.contains(&seconds) {
        let (least, most) = CAPTURE_SECONDS.into_inner();
        return Err(refusal(
            StatusCode::BAD_REQUEST,
            format!("seconds must be from {least} to {most}"),
        ));
    }
    let too_many = |_| {
        refusal(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{CAPTURES} profiles are being taken already"),
        )
    };
    let has_token = state.local_token.as_ref().is_some_and(|token| carries_token(&headers, token));
    if !has_token && matches!(*state.access.borrow(), Access::Loopback) {
        let permit = permits.peer_checks.acquire_owned().await.map_err(failure)?;
        // The permit goes along, or a client that hangs up could start any number of these.
        let (is_trusted, _) =
            spawn_blocking(move || (ends.client_is_trusted(), permit)).await.map_err(failure)?;
        if !is_trusted {
            let advice = "profiles show other users' programs: ask as root with curl, wget or pprof, \
                or send the content of `http-token` in the state folder as a bearer token";
            return Err(refusal(StatusCode::FORBIDDEN, advice));
        }
    }
    let _permit = permits.captures.try_acquire_owned().map_err(too_many)?;
    is_capturing.store(true, Ordering::Relaxed);

    let (capture, mut windows) = tokio::sync::mpsc::unbounded_channel();
    state
        .controls
        .send(Control::Capture { span: Duration::from_secs(seconds), capture })
        .map_err(stopping)?;
    let first = windows.recv().await.ok_or_else(|| stopping(()))?;
    let (mut next, mut merger) = (Some(first), Merger::default());
    let mut keys = Vec::new();
    while let Some(window) = next {
        keys.extend(window.window_key());
        merger = spawn_blocking(move || merger.add(&window).map(|()| merger))
            .await
            .map_err(failure)?
            .map_err(failure)?;
        next = windows.recv().await;
    }
    let encode = || {
        let mut sum = merger.finish();
        keys.into_iter().for_each(|key| sum.note_served(key));
        pprof::encode_gzipped(&sum)
    };
    let body = spawn_blocking(encode).await.map_err(failure)?;
    let name = "attachment; filename=\"profile.pb.gz\"";
    Ok((
        [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, name)],
        body,
    ))
}

fn refusal(status: StatusCode, why: impl std::fmt::Display) -> Refusal {
    (status, format!("{why:#}\n"))
}

fn failure(cause: impl std::fmt::Display) -> Refusal {
    refusal(StatusCode::INTERNAL_SERVER_ERROR, cause)
}

fn stopping<E>(_: E) -> Refusal {
    refusal(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping")
}

/// `go tool pprof` shows the text of a refusal only if it has this header.
async fn mark_for_pprof(response: Response) -> impl IntoResponse {
    ([("x-go-pprof", "1")], response)
}
