//! The HTTP API. It only reads, and only what has been published.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::job::{HEARTBEAT, Job};
use crate::status::State;

/// Connections beyond the job's own: half of the usual limit on open files.
pub const SPARE_CONNECTIONS: usize = 512;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
const LINGER: Duration = Duration::from_millis(250);

type Response = hyper::Response<Full<Bytes>>;

/// A running server.
pub struct Api {
    /// Each open connection holds a clone.
    open: Arc<()>,
}

impl Api {
    /// Serves `job` until the runtime ends.
    pub fn serve(listener: std::net::TcpListener, job: Arc<Job>) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let open = Arc::new(());
        tokio::spawn(accept(TcpListener::from_std(listener)?, Arc::downgrade(&open), job));
        Ok(Self { open })
    }

    /// Gives clients that were waiting a moment to hear how the run ended.
    pub async fn linger(&self) {
        let began = Instant::now();
        while Arc::strong_count(&self.open) > 1 && began.elapsed() < LINGER {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

async fn accept(listener: TcpListener, open: std::sync::Weak<()>, job: Arc<Job>) {
    let (mut connections, limit) =
        (VecDeque::<JoinHandle<()>>::new(), SPARE_CONNECTIONS + job.size());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        if connections.len() >= limit {
            connections.retain(|connection| !connection.is_finished());
        }
        // The oldest makes room. If the newest were refused, idle clients could silence this node.
        if let Some(oldest) =
            (connections.len() >= limit).then(|| connections.pop_front()).flatten()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let (job, open) = (Arc::clone(&job), open.upgrade());
        connections.push_back(tokio::spawn(async move {
            converse(stream, &job).await;
            drop(open);
        }));
    }
}

async fn converse(stream: TcpStream, job: &Job) {
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(respond(&request, job).await) });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_buf_size(MAX_REQUEST_BYTES);
    // A client that hangs up or talks nonsense is no concern of the run's.
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(request: &Request<Incoming>, job: &Job) -> Response {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "this API only reads");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let query = request.uri().query().unwrap_or("");
    let parameter =
        |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let after = parameter("after").and_then(|revision| revision.parse::<u64>().ok());
    let board = &job.board;
    match (request.uri().path(), parameter("scope")) {
        ("/livez", _) => reply(StatusCode::OK, &json!({"alive": true})),
        ("/readyz", None | Some("node")) => {
            readyz(board.watch_status(), |s| s.state, parameter("wait")).await
        }
        ("/readyz", Some("job")) => {
            readyz(board.watch_job(), |job| job.state, parameter("wait")).await
        }
        ("/readyz", Some(_)) => refusal(StatusCode::BAD_REQUEST, "`scope` is `node` or `job`"),
        ("/v1/status", _) => {
            next(board.watch_status(), |status| Some(status.revision) != after).await
        }
        ("/v1/job", _) => reply(StatusCode::OK, &job.status().await),
        ("/v1/job/state", _) => next(board.watch_job(), |job| Some(job.revision) != after).await,
        ("/v1/job/addresses", _) => reply(StatusCode::OK, &job.published_addresses()),
        _ => {
            refusal(StatusCode::NOT_FOUND, "the routes are /livez, /readyz, /v1/status and /v1/job")
        }
    }
}

/// The value once it is new to the client, or after a heartbeat.
async fn next<T: Serialize>(
    mut value: watch::Receiver<T>,
    is_new: impl Fn(&T) -> bool,
) -> Response {
    let _ = timeout(HEARTBEAT, value.wait_for(is_new)).await;
    reply(StatusCode::OK, &*value.borrow())
}

async fn readyz<T: Serialize>(
    mut value: watch::Receiver<T>,
    state: fn(&T) -> State,
    wait: Option<&str>,
) -> Response {
    if let Some(seconds) = wait {
        let Some(wait) = seconds.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok())
        else {
            return refusal(StatusCode::BAD_REQUEST, "`wait` takes a number of seconds");
        };
        let _ =
            timeout(wait.min(LONGEST_WAIT), value.wait_for(|now| state(now).is_settled())).await;
    }
    let value = value.borrow();
    reply(
        if state(&value) == State::Ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        &*value,
    )
}

fn refusal(code: StatusCode, message: &str) -> Response {
    reply(code, &json!({"error": message}))
}

fn reply(code: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = serde_json::to_vec(body).unwrap_or_default();
    bytes.push(b'\n');
    let mut response = Response::new(bytes.into());
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
