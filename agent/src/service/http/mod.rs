//! The HTTP server: connections here, what they may ask for in `routes`.

mod peer;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use peer::Endpoints;
pub use routes::RouteState;

use crate::limits::service::{
    CAPTURE_SECONDS, HTTP_CONNECTIONS, HTTP_HEAD_BYTES, HTTP_HEAD_TIMEOUT, STALL,
};

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let advice =
        || format!("cannot listen on {address} (choose another address, or `off`, with --listen)");
    TcpListener::bind(address).await.with_context(advice)
}

/// Any local user can connect, so `axum::serve`, which bounds neither connections nor their time, will not do.
pub async fn serve(listener: TcpListener, state: RouteState) {
    let router = routes::router(state);
    let places = Arc::new(Semaphore::new(HTTP_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, client)) => {
                let router = router.clone();
                tokio::spawn(async move {
                    // A client that goes away is no news, and must not be able to fill the log.
                    let _ = answer(stream, client, router).await;
                    drop(place);
                });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(stream: TcpStream, client: SocketAddr, router: Router) -> Result<()> {
    let ends = Endpoints { client, server: stream.local_addr()? };
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(HTTP_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HTTP_HEAD_TIMEOUT)
        .serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.layer(Extension(ends))),
        );
    let longest_request = Duration::from_secs(*CAPTURE_SECONDS.end()) + STALL;
    Ok(tokio::time::timeout(longest_request, connection).await??)
}
