//! Who may see more than the health checks.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use maybed_protocol::ErrorCode;

use super::{Response, plain};
use crate::access::{Address, Attempt, Caller};
use crate::config::DEFAULT_USER;
use crate::executor::Shared;

/// Who asks, or else the response for a request that may not be served.
pub async fn caller(
    headers: &HeaderMap,
    address: Address,
    shared: &Shared,
) -> Result<Caller, Response> {
    let (access, anonymous) = (&shared.access, shared.access.anonymous(address));
    if anonymous.is_authenticated() {
        let message = "without a password, only IP addresses, localhost and http_hosts are served";
        let is_known = headers
            .get(header::HOST)
            .is_none_or(|host| is_known_host(host, &shared.config.http_hosts));
        return if is_known { Ok(anonymous) } else { Err(plain(StatusCode::FORBIDDEN, message)) };
    }
    if let Some((user, password)) = headers.get(header::AUTHORIZATION).and_then(credentials) {
        // A browser asks for a name, which the server's own passwords do not have.
        let user = if user.is_empty() { DEFAULT_USER.as_bytes() } else { &user };
        let attempt = Attempt { user, password: &password, takes_any_name: true };
        match access.log_in(&attempt, address).await {
            Ok(caller) => return Ok(caller),
            Err(error) if error.code == ErrorCode::Overloaded => {
                return Err(plain(StatusCode::TOO_MANY_REQUESTS, &error.message));
            }
            Err(_) => {}
        }
    }
    let message = "give a user and its password, or the server's password with any other name";
    let mut response = plain(StatusCode::UNAUTHORIZED, message);
    let challenge = HeaderValue::from_static(r#"Basic realm="maybed", charset="UTF-8""#);
    response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    Err(response)
}

/// A web site can point a name of its own at this machine, and then read this site through its
/// visitor's browser (DNS rebinding). Such a request carries that name.
fn is_known_host(host: &HeaderValue, names: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

/// The user, which may be empty, and the password.
fn credentials(header: &HeaderValue) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, rest) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some((Vec::new(), rest.trim().into())),
        "basic" => {
            let pair = BASE64_STANDARD.decode(rest.trim()).ok()?;
            let mut parts = pair.splitn(2, |byte| *byte == b':').map(Vec::from);
            parts.next().zip(parts.next())
        }
        _ => None,
    }
}
