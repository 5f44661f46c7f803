//! A server whose every move a test dictates.

use bytes::{Buf, BufMut};
use maybed_client::{Builder, Client};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub struct Mock(TcpListener);

pub struct Peer(pub TcpStream);

impl Mock {
    pub async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub async fn connect(&self, adjust: impl FnOnce(Builder) -> Builder) -> (Client, Peer) {
        let (client, peer) = tokio::join!(adjust(self.builder()).connect(), self.admit());
        (client.unwrap(), peer)
    }

    pub fn builder(&self) -> Builder {
        Client::builder(self.address())
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    /// Takes a connection as far as the greetings.
    pub async fn accept(&self) -> Peer {
        let mut stream = self.0.accept().await.unwrap().0;
        stream.set_nodelay(true).unwrap();
        assert_eq!(stream.read_u16().await.unwrap(), 0xBF01);
        stream.write_all(&[0xBF, 1, 0, 0, 1, 0]).await.unwrap();
        Peer(stream)
    }

    pub async fn admit(&self) -> Peer {
        let mut peer = self.accept().await;
        peer.tell_limit().await;
        peer
    }
}

impl Peer {
    pub async fn tell_limit(&mut self) {
        self.expect("0 stats").await;
        self.fields(&["max_request_bytes", "65536"]).await;
    }

    /// Replies with names and values in turn.
    pub async fn fields(&mut self, words: &[&str]) {
        let body: Vec<u8> = [6].into_iter().chain(words.iter().flat_map(string)).collect();
        self.reply(&body).await;
    }

    /// The next frame must be this opcode and these strings.
    pub async fn expect(&mut self, wanted: &str) {
        let mut body = vec![0; self.0.read_u32_le().await.unwrap() as usize];
        self.0.read_exact(&mut body).await.unwrap();
        let mut rest = &body[1..];
        let mut words = vec![body[0].to_string()];
        while !rest.is_empty() {
            let length = rest.get_u32_le() as usize;
            words.push(rest.copy_to_bytes(length).escape_ascii().to_string());
        }
        assert_eq!(words.join(" "), wanted);
    }

    pub async fn reply(&mut self, body: &[u8]) {
        self.0.write_all(&string(body)).await.unwrap();
    }

    pub async fn answer(&mut self, yes: bool) {
        self.reply(&[1, 1, 0, 0, 0, yes.into()]).await;
    }

    pub async fn refuse_after_one_yes(&mut self, code: maybed_client::ErrorCode) {
        let error = [&(code as u16).to_le_bytes()[..], &string("refused")].concat();
        self.reply(&[&[2][..], &error, &[1, 0, 0, 0, 1]].concat()).await;
    }

    pub async fn refuse(&mut self, code: maybed_client::ErrorCode) {
        self.reply(&[&[3][..], &(code as u16).to_le_bytes(), &string("refused")].concat()).await;
    }
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u32_le(bytes.as_ref().len() as u32);
    out.extend(bytes.as_ref());
    out
}
