//! Sending one request to one destination.

use std::error::Error as _;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use reqwest::Request;
use rustls::ClientConfig;

use super::destination::{Destination, Header, name_destinations};
use super::protocol::{Failure, FailureClass, Response};
use crate::limits::shipping::{RESPONSE_BYTES, SECRET_BYTES};
use crate::text::for_log;
use crate::{text_file, tls};

pub struct Client {
    pub destination: Destination,
    tls: ClientConfig,
    http: Mutex<reqwest::Client>,
    headers: HeaderMap,
}

/// Reads and checks every file that the destinations name, and sends nothing.
pub fn clients(
    mut destinations: Vec<Destination>,
) -> Result<impl Iterator<Item = Result<Arc<Client>>>> {
    name_destinations(&mut destinations)?;
    Ok(destinations.into_iter().map(|destination| {
        let failure = format!("cannot push to {destination}");
        Client::new(destination).map(Arc::new).context(failure)
    }))
}

impl Client {
    fn new(destination: Destination) -> Result<Self> {
        let Destination { kind, url, user, password_file, token_file, .. } = &destination;
        ensure!(
            user.is_some() == password_file.is_some(),
            "a user and a password file go together"
        );
        let in_url = !url.0.username().is_empty() || url.0.password().is_some();
        let is_login = |name: &String| name.trim().eq_ignore_ascii_case(AUTHORIZATION.as_str());
        let in_header = destination.headers.keys().any(is_login);
        let logins = [user.is_some(), token_file.is_some(), in_url, in_header];
        ensure!(
            logins.into_iter().filter(|&given| given).count() <= 1,
            "give only one of a token file, a user, a user in the URL and an Authorization header"
        );

        let mut headers = HeaderMap::new();
        let tenant = destination.tenant.iter().map(|tenant| ("x-scope-orgid", tenant.as_str()));
        let extra = destination.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in extra.chain(tenant) {
            let Header(name, value) = Header::new(name, value)?;
            headers.insert(name, value);
        }
        for &(name, value) in kind.headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }

        let Destination { ca_file, cert_file, key_file, .. } = &destination;
        let mut tls = tls::configure(&url.0, ca_file, cert_file, key_file)?;
        // Over HTTP/2 the requests of a window share one connection, and one handshake.
        tls.alpn_protocols = vec!["h2".into()];
        tls.alpn_protocols.extend((!kind.is_grpc()).then(|| "http/1.1".into()));
        let http = Mutex::new(connections(&destination, &tls)?);
        let client = Self { destination, tls, http, headers };
        client.request(Bytes::new()).map(|_| client)
    }

    fn http(&self) -> MutexGuard<'_, reqwest::Client> {
        self.http.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the request and the secrets in it. The files are read each time, since tokens rotate.
    fn request(&self, body: Bytes) -> Result<(Request, Vec<String>)> {
        let Destination { kind, url, user, password_file, token_file, headers, .. } =
            &self.destination;
        let mut request =
            self.http().post(url.of_route(kind.route())).headers(self.headers.clone());
        let mut secrets: Vec<_> = headers.values().map(|value| value.trim().to_owned()).collect();
        if let Some(path) = token_file.as_ref().or(password_file.as_ref()) {
            let secret = text_file::read_secret(path, SECRET_BYTES)?;
            request = match user {
                Some(user) => request.basic_auth(user, Some(&secret)),
                None => request.bearer_auth(&secret),
            };
            secrets.push(secret);
        }
        let request = request.body(body).build().map_err(reqwest::Error::without_url)?;
        let login = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let login = login.and_then(|value| value.rsplit(' ').next());
        secrets.extend(login.map(Into::into).into_iter().chain(url.secrets()));
        Ok((request, secrets))
    }

    /// A failure's message is one line, and fit for a log.
    pub async fn send(&self, body: Bytes, timeout: Duration) -> Result<(), Failure> {
        let unreadable = |cause| FailureClass::Misconfigured.because(format!("{cause:#}"));
        let (request, secrets) = self.request(body).map_err(unreadable)?;
        let outcome = match tokio::time::timeout(timeout, self.exchange(request)).await {
            Ok(Ok(response)) => self.destination.kind.check(&response),
            Ok(Err(cause)) => Err(FailureClass::Unavailable.because(self.explain(cause))),
            Err(_) => {
                // Over HTTP/2, every later request would wait on the same dead connection.
                if let Ok(fresh) = connections(&self.destination, &self.tls) {
                    *self.http() = fresh;
                }
                Err(FailureClass::Unavailable.because(format!("no answer within {timeout:?}")))
            }
        };
        outcome
            .map_err(|failure| Failure { message: for_log(&failure.message, &secrets), ..failure })
    }

    async fn exchange(&self, request: Request) -> reqwest::Result<Response> {
        let pending = self.http().execute(request);
        let (head, mut body) = http::Response::from(pending.await?).into_parts();
        let mut response =
            Response { status: head.status, headers: head.headers, body: Vec::new() };
        while response.body.len() < RESPONSE_BYTES
            && let Some(frame) = body.frame().await
        {
            match frame?.into_data() {
                Ok(data) => response.body.extend(data),
                Err(other) => response.headers.extend(other.into_trailers().unwrap_or_default()),
            }
        }
        Ok(response)
    }

    /// The innermost cause says what happened, and the outer ones only where.
    fn explain(&self, error: reqwest::Error) -> String {
        let (is_connect, error) = (error.is_connect(), error.without_url());
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
        let advice = if cause.starts_with("tunnel error") {
            ": the proxy refused, so check HTTPS_PROXY, NO_PROXY and the proxy's rules"
        } else if cause.contains("UnknownIssuer") {
            ": give the CA's certificate as the CA file"
        } else if cause.contains("CertificateRequired") {
            ": the server wants a client certificate"
        } else if cause.contains("corrupt message") {
            ": the server may not speak TLS, so try http://"
        } else if self.destination.kind.is_grpc() && !is_connect {
            ": check that this is a gRPC port, and whether it wants https://"
        } else if cause.contains("unexpected message") || cause.contains("invalid HTTP version") {
            ": this may be a gRPC port, so check the port and the kind"
        } else {
            ""
        };
        format!("{}: {cause}{advice}", if is_connect { "cannot connect" } else { "no answer" })
    }
}

/// A pool of connections, empty as yet.
fn connections(destination: &Destination, tls: &ClientConfig) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(tls.clone());
    if destination.kind.is_grpc() {
        builder = builder.http2_prior_knowledge();
        // An HTTP proxy cannot forward cleartext HTTP/2.
        if destination.url.0.scheme() == "http" {
            builder = builder.no_proxy();
        }
    }
    builder.build()
}
