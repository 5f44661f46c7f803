//! How two nodes prove that they have the cluster's password, without sending it.
//!
//! Each sends a greeting with a random number, and then signs both numbers. The one that dialled
//! signs first, so a stranger who connects learns nothing to guess the password from.
//!
//! Guesses have no limit, since a guesser at a node's address could use one to shut that node out,
//! and whoever overhears a handshake can guess alone. The password must be too long to guess.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::LengthDelimitedCodec;

use super::{Dialer, Hello, Link, MAGIC, Socket, receive, send, within};
use crate::types::random;

/// This release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Nodes work together if they have the same number here. It covers messages and records.
const PROTOCOL: u32 = 1;
const MAX_HANDSHAKE_BYTES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const WRONG_PASSWORD_DELAY: Duration = Duration::from_millis(500);

/// What it takes to open links, and to accept them.
pub struct Handshaker {
    dialer: Arc<dyn Dialer>,
    password: Mutex<hmac::Key>,
    max_message_bytes: usize,
}

/// Two nodes that reach each other, but cannot work together. Trying again does not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

/// The same in every version of the protocol.
#[derive(Serialize, Deserialize)]
struct Greeting {
    protocol: u32,
    version: String,
    nonce: [u8; 16],
}

impl Handshaker {
    pub fn new(dialer: Arc<dyn Dialer>, password: &[u8], max_message_bytes: usize) -> Self {
        Self { dialer, password: key(password).into(), max_message_bytes }
    }

    pub fn set_password(&self, password: &[u8]) {
        *self.password.lock() = key(password);
    }

    pub async fn connect(&self, address: &str, hello: &Hello) -> io::Result<Link> {
        within(HANDSHAKE_TIMEOUT, async {
            let mut socket = self.dialer.dial(address).await?;
            socket.write_all(&[MAGIC]).await?;
            socket.flush().await?;
            let mut link = framed(socket);
            // The other side has read the first byte like a caller's, and must find no more.
            let theirs: Greeting = receive(&mut link).await?;
            let ours = Greeting::new()?;
            send(&mut link, &ours).await?;
            theirs.require_same_protocol()?;
            let nonces = [ours.nonce, theirs.nonce];
            let proof = hmac::sign(&self.password.lock(), &signed("dial", nonces));
            send(&mut link, &(proof.as_ref(), hello)).await?;
            let proof: Result<Vec<u8>, String> = receive(&mut link).await?;
            self.verify(&signed("accept", nonces), &proof.map_err(refused)?)?;
            link.codec_mut().set_max_frame_length(self.max_message_bytes);
            Ok(link)
        })
        .await
    }

    /// Takes a connection whose first byte has been read. `admit` may refuse it with a cause.
    pub async fn accept(
        &self,
        socket: Box<dyn Socket>,
        admit: impl FnOnce(&Hello) -> Result<(), String>,
    ) -> io::Result<(Link, Hello)> {
        within(HANDSHAKE_TIMEOUT, async {
            let (mut link, ours) = (framed(socket), Greeting::new()?);
            send(&mut link, &ours).await?;
            let theirs: Greeting = receive(&mut link).await?;
            theirs.require_same_protocol()?;
            let nonces = [theirs.nonce, ours.nonce];
            let (proof, hello): (Vec<u8>, Hello) = receive(&mut link).await?;
            let verdict = match self.verify(&signed("dial", nonces), &proof) {
                Ok(()) => admit(&hello),
                Err(error) => {
                    tokio::time::sleep(WRONG_PASSWORD_DELAY).await;
                    Err(error.to_string())
                }
            };
            let proof = hmac::sign(&self.password.lock(), &signed("accept", nonces));
            send(&mut link, &verdict.as_ref().map(|()| proof.as_ref())).await?;
            verdict.map_err(refused)?;
            link.codec_mut().set_max_frame_length(self.max_message_bytes);
            Ok((link, hello))
        })
        .await
    }

    fn verify(&self, signed: &[u8], proof: &[u8]) -> io::Result<()> {
        let outcome = hmac::verify(&self.password.lock(), signed, proof);
        outcome.map_err(|_| refused("it has another cluster_password".to_owned()))
    }
}

impl Greeting {
    fn new() -> io::Result<Self> {
        Ok(Self { protocol: PROTOCOL, version: VERSION.to_owned(), nonce: random()? })
    }

    fn require_same_protocol(&self) -> io::Result<()> {
        let version = &self.version;
        let cause = || format!("it runs maybed {version}, which cannot work with this {VERSION}");
        if self.protocol == PROTOCOL { Ok(()) } else { Err(refused(cause())) }
    }
}

fn key(password: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, password)
}

fn framed(socket: Box<dyn Socket>) -> Link {
    LengthDelimitedCodec::builder().max_frame_length(MAX_HANDSHAKE_BYTES).new_framed(socket)
}

fn signed(side: &str, nonces: [[u8; 16]; 2]) -> Vec<u8> {
    [side.as_bytes(), nonces.as_flattened()].concat()
}

/// The cause may come from a stranger, and goes into the log.
fn refused(cause: String) -> io::Error {
    io::Error::other(Refused(cause.replace(char::is_control, " ")))
}
