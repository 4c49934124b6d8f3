//! `stat --listen`: the metrics over HTTP.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use cudaipc::printable;
use oxhttp::Server;
use oxhttp::model::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode};

use crate::failure::{Failure, Status};
use crate::warn;

/// Further clients wait until one of these has gone.
const MOST_CLIENTS: usize = 16;
/// A client that neither sends nor reads for this long is dropped.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Parses `HOST:PORT`. A name stands for its first address.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    const FORM: &str = "write it as in 127.0.0.1:9464, or 0.0.0.0:9464 for every network";
    let mut addresses = text.trim().to_socket_addrs().map_err(|it| format!("{it}; {FORM}"))?;
    addresses.find(|it| it.port() != 0).ok_or_else(|| format!("it needs a fixed port; {FORM}"))
}

/// Serves until the process is ended. Each scrape calls `metrics`.
pub fn serve(
    address: SocketAddr,
    metrics: impl Fn() -> Result<String, Failure> + Send + Sync + 'static,
) -> Result<Status, Failure> {
    let respond = move |request: &mut Request<Body>| {
        // This has the server hang up after its answer, so no idle scraper takes a client's place.
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        let (status, text) = match (request.method(), request.uri().path()) {
            (&Method::GET, "/metrics") => match metrics() {
                Ok(text) => (StatusCode::OK, text),
                Err(failure) => (StatusCode::INTERNAL_SERVER_ERROR, failure.error + "\n"),
            },
            (&Method::GET, _) => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
            _ => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        };
        log::debug!("answering {} with {status}", printable(request.uri().path()));
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .header(ALLOW, "GET")
            .body(Body::from(text))
            .expect("the headers are valid")
    };
    let server = Server::new(respond)
        .bind(address)
        .with_global_timeout(CLIENT_TIMEOUT)
        .with_max_concurrent_connections(MOST_CLIENTS)
        .spawn()
        .map_err(|error| format!("{error}; choose a free port at an address of this machine"))
        .map_err(Failure::cannot(format!("listen on {address}")))?;
    warn(format_args!("serving http://{address}/metrics"));
    server.join().map_err(Failure::cannot("serve the metrics"))?;
    Ok(Status::Success)
}
