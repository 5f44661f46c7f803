//! Who may see more than the health checks.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;

use super::{Response, plain};
use crate::access::{Role, WRONG_PASSWORD_DELAY};
use crate::executor::Shared;

/// The response for a request that may not be served. Either password will do.
pub async fn refusal(headers: &HeaderMap, shared: &Shared) -> Option<Response> {
    if shared.passwords.initial_role() != Role::Unauthenticated {
        let message = "without a password, only IP addresses, localhost and http_hosts are served";
        let is_known = headers
            .get(header::HOST)
            .is_none_or(|host| is_known_host(host, &shared.config.http_hosts));
        return (!is_known).then(|| plain(StatusCode::FORBIDDEN, message));
    }
    if let Some(credentials) = headers.get(header::AUTHORIZATION) {
        if password(credentials).and_then(|attempt| shared.passwords.role_for(&attempt)).is_some() {
            return None;
        }
        tokio::time::sleep(WRONG_PASSWORD_DELAY).await;
    }
    let mut response = plain(StatusCode::UNAUTHORIZED, "give the password, with any user name");
    let challenge = HeaderValue::from_static(r#"Basic realm="maybed", charset="UTF-8""#);
    response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    Some(response)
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

fn password(credentials: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, rest) = str::from_utf8(credentials.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(rest.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(rest.trim()).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}
