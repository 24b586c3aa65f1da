//! The HTTP server: connections here, what they may ask for in `routes`.

mod peer;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use peer::Endpoints;
use routes::Connection;
pub use routes::RouteState;

use crate::limits::service::{
    CAPTURE_SECONDS, HTTP_CONNECTIONS, HTTP_HEAD_BYTES, HTTP_HEAD_TIMEOUT, STALL,
};

const BIND_RETRY: Duration = Duration::from_secs(5);

/// Serves `address` on `runtime`. Any local user can take the default port first, which must not keep the
/// host from being profiled. So unless the address `is_chosen`, it is tried until it is free.
pub fn start(
    runtime: &Handle,
    address: SocketAddr,
    is_chosen: bool,
    state: RouteState,
) -> Result<()> {
    let first = match runtime.block_on(bind(address)) {
        Err(cause) if is_chosen => return Err(cause),
        first => first.inspect_err(|cause| tracing::warn!("{cause:#}; sampling and pushing go on")),
    };
    runtime.spawn(async move {
        let mut attempt = first;
        loop {
            match attempt {
                Ok(listener) => return serve(listener, state).await,
                Err(_) => tokio::time::sleep(BIND_RETRY).await,
            }
            attempt = bind(address).await;
        }
    });
    Ok(())
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let advice =
        || format!("cannot listen on {address} (choose another address, or `off`, with --listen)");
    let listener = TcpListener::bind(address).await.with_context(advice)?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// Any local user can connect, so `axum::serve`, which bounds neither connections nor their time, will not do.
async fn serve(listener: TcpListener, state: RouteState) {
    let router = routes::router(state);
    // Oldest first, each with whether it is capturing.
    let mut open = Vec::<(JoinHandle<_>, Arc<AtomicBool>)>::new();
    loop {
        match listener.accept().await {
            Ok((stream, client)) => {
                open.retain(|(task, _)| !task.is_finished());
                // An honest request is answered at once, so the oldest is one that holds on.
                let oldest =
                    open.iter().position(|(_, is_capturing)| !is_capturing.load(Ordering::Relaxed));
                if let Some(oldest) = oldest.filter(|_| open.len() >= HTTP_CONNECTIONS) {
                    let (task, _) = open.remove(oldest);
                    task.abort();
                    let _ = task.await;
                }
                let is_capturing = Arc::<AtomicBool>::default();
                // A client that goes away is no news, and must not be able to fill the log.
                let task =
                    tokio::spawn(answer(stream, client, is_capturing.clone(), router.clone()));
                open.push((task, is_capturing));
                // It gets to read its request before a flood of others can push it out.
                tokio::task::yield_now().await;
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(
    stream: TcpStream,
    client: SocketAddr,
    is_capturing: Arc<AtomicBool>,
    router: Router,
) -> Result<()> {
    let ends = Endpoints { client, server: stream.local_addr()? };
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(HTTP_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HTTP_HEAD_TIMEOUT)
        .serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.layer(Extension(Connection { ends, is_capturing }))),
        );
    let longest_request = Duration::from_secs(*CAPTURE_SECONDS.end()) + STALL;
    Ok(tokio::time::timeout(longest_request, connection).await??)
}
