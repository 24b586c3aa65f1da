//! The HTTP side of `view`. Every path starts with the token: a cookie would also go to the other
//! ports of the host, and so to other users.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use bytes::Bytes;
use http::uri::Authority;
use http::{StatusCode, header};
use subtle::ConstantTimeEq;

use super::history::{Client, ServedHistory};
use crate::report::page;

/// Any port, since that of a tunnel may differ from ours.
const HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

const HEADERS: [(header::HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
];

pub fn of_page(html: Vec<u8>) -> Router {
    Router::new().route("/{token}/", get(Html(Bytes::from(html))))
}

pub fn of_history(history: ServedHistory) -> Router {
    let history = Arc::new(history);
    let for_profiles = history.clone();
    let chart = |Query(query)| answer(move |client| history.chart(&query, client));
    let profile = |Query(query)| answer(move |client| for_profiles.profile(&query, client));
    of_page(page::of_history().into())
        .route("/{token}/chart", get(chart))
        .route("/{token}/profile", get(profile))
}

pub fn serve(listener: TcpListener, token: String, routes: Router) -> Result<()> {
    let start = Redirect::temporary(&format!("/{token}/"));
    let routes = routes
        .route("/{token}", get(start))
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), admit));
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async {
        axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
    })?)
}

async fn admit(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    // A web page can point a name of its own at 127.0.0.1, but its requests then carry that name.
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local =
        host.is_some_and(|host| HOSTS.iter().any(|ours| host.host().eq_ignore_ascii_case(ours)));
    let offered = request.uri().path().split('/').nth(1).unwrap_or_default();
    let refusal = if !is_local {
        "rootward view answers only as 127.0.0.1 or localhost\n"
    } else if !bool::from(offered.as_bytes().ct_eq(token.as_bytes())) {
        "open the whole address that rootward view printed\n"
    } else {
        return (HEADERS, next.run(request).await).into_response();
    };
    (StatusCode::FORBIDDEN, HEADERS, refusal).into_response()
}

/// Does `work` on a thread of its own, and sends its result as JSON or its error as text.
async fn answer<T: serde::Serialize>(
    work: impl FnOnce(&Client) -> Result<T> + Send + 'static,
) -> Response {
    // This future is dropped when the browser hangs up, and with it the receiver.
    let (client, _receiver) = tokio::sync::oneshot::channel();
    let work = move || anyhow::Ok(serde_json::to_vec(&work(&Client(client))?)?);
    match tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from).flatten() {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
    }
}
