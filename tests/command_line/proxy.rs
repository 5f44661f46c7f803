//! Stands between a command and its server, so that a test can act between two of its requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Finished, PATIENCE, Server, feed};

const GREETING_BYTES: u64 = 2;

/// Runs the command. `before` sees the words of each request before the server does. If it returns
/// `false`, the server seems to have died: the connection ends, and no other is accepted.
pub fn run(server: &Server, words: &str, before: impl FnMut(&str) -> bool + Send) -> Finished {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = server.command(words);
    command.env("MAYBED_SERVER", listener.local_addr().unwrap().to_string());
    let (mut child, address) = (command.spawn().unwrap(), server.address());
    thread::scope(|scope| {
        scope.spawn(move || {
            let client = listener.accept().unwrap().0;
            drop(listener);
            relay(&client, address, before);
        });
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
        // A command that hangs then has no exit code.
        child.kill().unwrap();
        feed(child, "")
    })
}

fn relay(client: &TcpStream, address: SocketAddr, before: impl FnMut(&str) -> bool) {
    let server = TcpStream::connect(address).unwrap();
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &*client));
        let _ = relay_requests(client, &server, before);
        let _ = (server.shutdown(Shutdown::Both), client.shutdown(Shutdown::Both));
    });
}

fn relay_requests(
    mut client: &TcpStream,
    mut server: &TcpStream,
    mut before: impl FnMut(&str) -> bool,
) -> io::Result<()> {
    io::copy(&mut client.take(GREETING_BYTES), &mut server)?;
    loop {
        let mut length = [0; 4];
        client.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        client.read_exact(&mut body)?;
        let (mut words, mut rest) = (Vec::new(), &body[1..]);
        while let Some((length, tail)) = rest.split_first_chunk() {
            let word;
            (word, rest) = tail.split_at(u32::from_le_bytes(*length) as usize);
            words.push(String::from_utf8_lossy(word));
        }
        if !before(&words.join(" ")) {
            return Ok(());
        }
        server.write_all(&[&length, &body[..]].concat())?;
    }
}
