//! Readiness probes as data: what to ask, and how to judge the answer.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use regex_lite::Regex;
use serde_json::Value as Json;

/// A host and a TCP port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl Address {
    /// An address from a host that may be in brackets.
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).to_owned(), port }
    }

    /// Where a client on the same node reaches a server that binds this address.
    pub fn reached_locally(&self) -> Self {
        match self.host.as_str() {
            "" | "0.0.0.0" => Self::new("127.0.0.1", self.port),
            "::" => Self::new("::1", self.port),
            _ => self.clone(),
        }
    }

    /// The address as an HTTP URL without a path.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The checks that say whether a server is ready.
#[derive(Clone, Debug)]
pub struct Probe {
    /// All of these must pass, in order, for it to become ready.
    pub starting: Vec<Check>,
    /// Repeated from then on. None of them may make the server generate a token.
    pub steady: Vec<Check>,
    /// The title of an inner process whose engine would generate a token for `steady`, which is
    /// then left out.
    pub steady_unless: Option<&'static str>,
}

impl Probe {
    /// A probe that is harmless to repeat.
    pub fn repeating(check: Check) -> Self {
        Self::new(check.clone(), check)
    }

    /// A probe that asks one thing until the server is ready, and another from then on.
    pub fn new(starting: Check, steady: Check) -> Self {
        Self { starting: vec![starting], steady: vec![steady], steady_unless: None }
    }

    /// A probe that is done once it has passed.
    pub fn once(starting: Vec<Check>) -> Self {
        Self { starting, steady: Vec::new(), steady_unless: None }
    }
}

/// One question.
#[derive(Clone, Debug)]
pub enum Check {
    /// Does it accept a TCP connection?
    Connect(Address),
    /// Does it accept a connection on this Unix socket?
    Socket(PathBuf),
    /// What does it answer to this request?
    Http(Address, Request),
    /// Has it written a line that matches?
    Output(Regex),
}

impl Check {
    /// Does `GET path` succeed at a server on this node that binds `address`?
    pub fn get(address: &Address, path: &str) -> Self {
        Self::ask(address, Request::new(path, Reply::succeeded))
    }

    /// Sends `request` to a server on this node that binds `address`.
    pub fn ask(address: &Address, request: Request) -> Self {
        Self::Http(address.reached_locally(), request)
    }

    /// Connects to a server on this node that binds `address`.
    pub fn connect(address: &Address) -> Self {
        Self::Connect(address.reached_locally())
    }
}

/// A `GET`, and the rule that judges its reply.
#[derive(Clone)]
pub struct Request {
    /// The path and query.
    pub path: String,
    /// The rule. It lives with the engine, so that the supervisor need not know engines.
    pub judge: Arc<dyn Fn(&Reply) -> Answer + Send + Sync>,
}

impl Request {
    /// A request for `path`.
    pub fn new(path: &str, judge: impl Fn(&Reply) -> Answer + Send + Sync + 'static) -> Self {
        Self { path: path.to_owned(), judge: Arc::new(judge) }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GET {}", self.path)
    }
}

/// What a server answered.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The body.
    pub body: Vec<u8>,
}

impl Reply {
    /// Ready on any 2xx status.
    pub fn succeeded(&self) -> Answer {
        self.ready_if((200..300).contains(&self.status))
    }

    /// Ready if `passed`, and else not, because of the status.
    pub fn ready_if(&self, passed: bool) -> Answer {
        if passed { Answer::Ready } else { Answer::NotYet(format!("HTTP status {}", self.status)) }
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// The judgement of a reply.
#[derive(Debug)]
pub enum Answer {
    /// It serves.
    Ready,
    /// It does not, for this reason. Open routes show the reason, so it quotes nothing.
    NotYet(String),
    /// Ask the same server this as well.
    Then(Request),
}
