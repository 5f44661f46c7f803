//! The HTTP listener: health checks, metrics and the status page. Nothing here changes anything.

mod auth;
mod metrics;
mod status;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use maybed_engine::Engine;
use maybed_protocol::{Reply, ShardsOp};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::status::History;
use crate::access::{Address, Caller};
use crate::executor::{Shared, run_blocking};
use crate::filter_search::{Found, Query};
use crate::limits::{Connections, MAX_HTTP_CONNECTIONS};
use crate::listen::{TcpPort, Tls, accept_with_retries};
use crate::routing::route_one;
use crate::usage::Usage;

pub const BACKLOG: i32 = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection carries one request, and gets this long from its start to the response's end.
const TIMEOUT: Duration = Duration::from_secs(10);

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The status page's files: path, type and content.
const PAGE: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page/page.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

type Request = hyper::Request<hyper::body::Incoming>;
type Response = hyper::Response<String>;

struct HttpServer {
    shared: Arc<Shared>,
    tls: Option<Arc<Tls>>,
    stopping: CancellationToken,
    history: History,
    /// Looking at every filter takes a core, so one request at a time does it.
    listing_permit: Semaphore,
}

/// Serves until it is dropped. `stopping` only changes what `/readyz` says.
pub async fn serve(
    port: TcpPort,
    tls: Option<Arc<Tls>>,
    shared: Arc<Shared>,
    stopping: CancellationToken,
) {
    let (history, listing_permit) = (History::default(), Semaphore::new(1));
    let server = Arc::new(HttpServer { shared, tls, stopping, history, listing_permit });
    let connections = Connections::with_limit(MAX_HTTP_CONNECTIONS, TIMEOUT);
    let accept = async {
        loop {
            let stream = accept_with_retries(|| port.accept()).await;
            // None is marked as authenticated, so a new connection can always evict an idle one.
            let Some(permit) = connections.admit(true).await else { continue };
            let server = server.clone();
            tokio::spawn(async move {
                tokio::select! {
                    outcome = server.serve_connection(stream) => if let Err(error) = outcome {
                        tracing::debug!("an HTTP connection broke: {error}");
                    },
                    () = permit.evicted() => {}
                }
            });
        }
    };
    tokio::join!(accept, server.history.record(&server.shared.meters));
}

impl HttpServer {
    async fn serve_connection(&self, stream: TcpStream) -> io::Result<()> {
        let address = stream.peer_addr().map_or(Address::Unknown, Address::Network);
        let stream = match &self.tls {
            Some(tls) => tls.accept(stream).await?,
            None => Box::new(stream),
        };
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(self.respond(request, address).await)
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        connection.await.map_err(io::Error::other)
    }

    async fn respond(&self, request: Request, address: Address) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "this site is read-only");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match request.uri().path() {
            "/healthz" => plain(StatusCode::OK, "ok"),
            "/readyz" => self.readiness(),
            path => match auth::caller(request.headers(), address, &self.shared).await {
                Err(refusal) => refusal,
                Ok(caller) => {
                    self.respond_authorized(
                        &caller,
                        path,
                        request.uri().query().unwrap_or_default(),
                    )
                    .await
                }
            },
        }
    }

    /// Anyone may ask, so it gives no detail.
    fn readiness(&self) -> Response {
        if self.stopping.is_cancelled() {
            plain(StatusCode::SERVICE_UNAVAILABLE, "stopping")
        } else if self.shared.engine.get().namespace.journal.outage().is_some() {
            plain(StatusCode::SERVICE_UNAVAILABLE, "writes are refused")
        } else if self.shared.group.as_ref().is_some_and(|group| !group.is_ready()) {
            plain(StatusCode::SERVICE_UNAVAILABLE, "not in step with a majority of the group")
        } else if self.shared.sharded_member().is_some_and(|member| member.shard_map().is_none()) {
            plain(StatusCode::SERVICE_UNAVAILABLE, "not in a cluster yet")
        } else {
            plain(StatusCode::OK, "ready")
        }
    }

    async fn respond_authorized(&self, caller: &Caller, path: &str, query: &str) -> Response {
        let shared = &*self.shared;
        match path {
            "/metrics" => match self.survey(|engine| metrics::render(shared, engine, caller)).await
            {
                Ok(text) => response(StatusCode::OK, OPEN_METRICS, text),
                Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            "/status.json" => {
                let usage = match caller.sees_all() {
                    true => Usage::of_server(&shared.engine.get()),
                    false => self.survey(|engine| Usage::shown_to(caller, engine)).await,
                };
                json(&status::status(shared, &usage, caller.sees_all().then_some(&self.history)))
            }
            "/filters.json" => match Query::parse(query) {
                Ok(parsed) => match self.search(caller, &parsed, query).await {
                    Ok(groups) => json(&parsed.render(groups)),
                    Err(error) => plain(StatusCode::SERVICE_UNAVAILABLE, &error),
                },
                Err(problem) => plain(StatusCode::BAD_REQUEST, problem),
            },
            _ => match PAGE.iter().find(|(known, ..)| *known == path) {
                Some((_, kind, text)) => response(StatusCode::OK, kind, (*text).to_owned()),
                None => plain(StatusCode::NOT_FOUND, "not found"),
            },
        }
    }

    /// In a cluster of several groups, each is asked.
    async fn search(
        &self,
        caller: &Caller,
        parsed: &Query,
        query: &str,
    ) -> Result<Vec<Found>, String> {
        let Some(member) = self.shared.sharded_member() else {
            return Ok(vec![
                self.survey(|engine| parsed.search(&engine.namespace, None, caller)).await,
            ]);
        };
        let request = maybed_protocol::Request::Shards(ShardsOp::Search { query });
        let _permit = self.listing_permit.acquire().await;
        let found = |reply| match reply {
            Reply::Bytes(bytes) => postcard::from_bytes(&bytes).map_err(|error| error.to_string()),
            Reply::Error(error) => Err(error.message),
            _ => Err("a group's answer makes no sense".to_owned()),
        };
        match route_one(member, &self.shared.meters, caller, &request).await {
            Reply::Many(replies) => replies.into_iter().map(found).collect(),
            reply => Ok(vec![found(reply)?]),
        }
    }

    /// Runs `look`, which goes through every filter. An engine that is being replaced shows them
    /// all as damaged, so then it looks again at the next.
    async fn survey<T>(&self, look: impl Fn(&Engine) -> T) -> T {
        loop {
            let engine = match &self.shared.group {
                Some(member) => member.reloaded_engine().await,
                None => self.shared.engine.get(),
            };
            let seen = run_blocking(&self.listing_permit, || look(&engine)).await;
            if !engine.is_retired() {
                return seen;
            }
        }
    }
}

fn plain(status: StatusCode, line: &str) -> Response {
    response(status, TEXT, format!("{line}\n"))
}

fn json(value: &serde_json::Value) -> Response {
    response(StatusCode::OK, JSON, value.to_string())
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
