//! Requests to a server that was started with `--http 127.0.0.1:0`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{Connection, Server};

/// A response.
pub struct Page {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

impl Server {
    pub fn http_address(&self) -> SocketAddr {
        let log = self.log();
        let address = log.split_once("://").unwrap().1.split_once('/').unwrap().0;
        ([127, 0, 0, 1], address.parse::<SocketAddr>().unwrap().port()).into()
    }

    pub fn http_socket(&self) -> TcpStream {
        Connection::open(self.http_address()).socket().try_clone().unwrap()
    }

    pub fn get(&self, path: &str) -> Page {
        self.get_with(path, "Host: localhost")
    }

    pub fn get_with(&self, path: &str, header: &str) -> Page {
        exchange(self.http_socket(), &format!("GET {path} HTTP/1.1\r\n{header}\r\n\r\n"))
    }
}

/// Sends a whole request and reads the response.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> Page {
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    // A request that was not read to its end earns a reset after the response.
    let _ = stream.read_to_end(&mut response);
    let response = String::from_utf8(response).unwrap();
    let (headers, body) = response.split_once("\r\n\r\n").unwrap();
    Page { status: headers[9..12].parse().unwrap(), headers: headers.into(), body: body.into() }
}

impl Page {
    /// The value of one series of `/metrics`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let value = self.body.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {}", self.body)).parse().unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}
