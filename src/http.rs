//! The one HTTP request that stoker makes: a plain `GET`, never through a proxy.

use std::io;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::{CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use crate::launch::{Address, Reply};

/// Dynamo's `/health` lists every instance of a job.
const BODY_LIMIT: usize = 32 << 20;

/// Fetches `path` from `address`. The caller sets the time limit.
pub async fn get(address: &Address, path: &str) -> io::Result<Reply> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let request =
        hyper::Request::get(path).header(HOST, address.to_string()).header(CONNECTION, "close");
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let exchange = async move {
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        let status = response.status().as_u16();
        let body = Limited::new(response, BODY_LIMIT).collect().await.map_err(io::Error::other)?;
        Ok(Reply { status, body: body.to_bytes().into() })
    };
    tokio::join!(exchange, connection).0
}

/// Fetches `path` and reads the reply as JSON, whatever its status, within `limit`.
pub async fn get_json<T: DeserializeOwned>(
    address: &Address,
    path: &str,
    limit: Duration,
) -> io::Result<T> {
    let reply = tokio::time::timeout(limit, get(address, path)).await??;
    serde_json::from_slice(&reply.body)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Splits `http://HOST[:PORT][/PATH]` into an address and a path. The scheme may be left out.
pub fn parse_url(url: &str, default_port: u16) -> Result<(Address, String), String> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let uri: hyper::Uri = full.parse().map_err(|error| format!("not a URL: {error}"))?;
    if uri.scheme_str() != Some("http") {
        return Err("only http:// is supported".to_owned());
    }
    let authority = uri.authority().ok_or("the URL has no host")?;
    let port = match authority.as_str().strip_prefix(authority.host()) {
        Some("") => default_port,
        Some(_) => authority.port_u16().ok_or("the port is not a number up to 65535")?,
        None => return Err("a user name or password in the URL is not supported".to_owned()),
    };
    let query = uri.query().map_or(String::new(), |query| format!("?{query}"));
    Ok((Address::new(authority.host(), port), format!("{}{query}", uri.path())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        let read = |url| parse_url(url, 80).map(|(address, path)| format!("{address} {path}"));
        assert_eq!(read("localhost:8000/health?x=1").unwrap(), "localhost:8000 /health?x=1");
        assert_eq!(read("http://[::1]").unwrap(), "[::1]:80 /");
        assert!(read("https://a/").is_err() && read("a:99999").is_err() && read("u:p@a").is_err());
    }
}
