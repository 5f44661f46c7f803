//! TLS and the Unix socket.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::{Connection, Server, Stop, assert_mentions, exchange, wait_until};

type Certificate = CertificateDer<'static>;

/// Writes a new certificate and its key where the server looks for them.
fn issue(server: &Server) -> Certificate {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(server.folder().join("cert.pem"), issued.cert.pem()).unwrap();
    fs::write(server.folder().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    issued.cert.der().clone()
}

fn with_tls(flags: &[&str]) -> (Server, Certificate) {
    let mut server =
        Server::unstarted(&[&["--tls-cert", "cert.pem", "--tls-key", "key.pem"], flags].concat());
    let certificate = issue(&server);
    server.launch();
    (server, certificate)
}

fn connect(address: SocketAddr, trusted: &Certificate) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the server is built with")]
    let provider = rustls::crypto::ring::default_provider().into();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    StreamOwned::new(client, Connection::open(address).socket().try_clone().unwrap())
}

fn ping(mut stream: impl Read + Write) -> io::Result<String> {
    stream.write_all(b"ping\n")?;
    BufReader::new(stream).lines().next().unwrap()
}

fn ping_unix(path: &Path) -> String {
    ping(UnixStream::connect(path).unwrap()).unwrap()
}

#[test]
fn a_single_node_announces_the_address_that_the_caller_can_use() {
    fn announced(mut stream: impl Read + Write) -> String {
        stream.write_all(b"*2\r\n$7\r\nCLUSTER\r\n$5\r\nNODES\r\n").unwrap();
        let line = BufReader::new(stream).lines().nth(1).unwrap().unwrap();
        line.split([' ', '@']).nth(1).unwrap().to_owned()
    }
    let (server, certificate) = with_tls(&["--unix-socket", "socket"]);
    let port = server.address().port();
    assert_eq!(announced(connect(server.address(), &certificate)), format!("localhost:{port}"));
    let socket = UnixStream::connect(server.folder().join("socket")).unwrap();
    assert_eq!(announced(socket), format!("127.0.0.1:{port}"));

    let mapped = Server::start_with(&["--redis-cluster-announce", "[2001:db8::1]:6379"]);
    assert_eq!(announced(mapped.connect().socket()), "2001:db8::1:6379");
}

#[test]
fn with_a_certificate_both_ports_speak_only_tls() {
    let (server, certificate) = with_tls(&["--http", "127.0.0.1:0"]);
    assert_eq!(ping(connect(server.address(), &certificate)).unwrap(), "Pong");
    let request = "GET /healthz HTTP/1.1\r\n\r\n";
    assert_eq!(exchange(connect(server.http_address(), &certificate), request).body, "ok\n");

    assert_mentions(&server.connect().refused("ping"), &["only TLS"]);
    assert_mentions(&server.connect().call("PING"), &["-ERR", "only TLS"]);
    let mut plain = Connection::open(server.http_address());
    plain.send(request).unwrap();
    assert!(!plain.read_until_closed().contains("HTTP"));
}

#[test]
fn every_reply_reaches_a_tls_caller_that_has_finished_sending() {
    let (server, certificate) = with_tls(&[]);
    let mut stream = connect(server.address(), &certificate);
    let requests = format!("create f\nset f a\nmulti f {}\n", "a ".repeat(200_000));
    stream.write_all(requests.as_bytes()).and_then(|()| stream.flush()).unwrap();
    stream.sock.shutdown(Shutdown::Write).unwrap();
    let replies = io::read_to_string(stream).unwrap();
    assert!(replies == format!("Done\nYes\n{}Yes\n", "Yes ".repeat(199_999)));
}

#[test]
fn a_handshake_has_a_deadline() {
    let (server, _) = with_tls(&["--auth-timeout", "50ms"]);
    let mut stalled = server.connect();
    stalled.send([0x16, 3, 1]).unwrap();
    assert_eq!(stalled.read_until_closed(), "");
}

#[test]
fn a_stalled_handshake_gives_up_its_seat_and_a_finished_one_does_not() {
    let (server, certificate) = with_tls(&["--max-connections", "1", "--auth-timeout", "1h"]);
    let _stalled = server.connect();
    let mut seated = connect(server.address(), &certificate);
    assert_eq!(ping(&mut seated).unwrap(), "Pong");
    assert_mentions(
        &ping(connect(server.address(), &certificate)).unwrap(),
        &["too many connections"],
    );
    assert_eq!(ping(&mut seated).unwrap(), "Pong");
}

#[test]
fn a_hangup_reloads_the_certificate_unless_the_files_are_bad() {
    let (server, old) = with_tls(&[]);
    let mut open = connect(server.address(), &old);
    ping(&mut open).unwrap();
    let reload = |outcome: &str| {
        server.signal(Signal::HUP);
        wait_until(outcome, || server.log().contains(outcome));
    };
    let new = issue(&server);
    reload("reloaded the certificate");
    assert!(ping(connect(server.address(), &old)).is_err());

    // A renewal that has replaced only the key.
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    fs::write(server.folder().join("key.pem"), other_key).unwrap();
    reload("keeping the old certificate");
    assert_eq!(ping(connect(server.address(), &new)).unwrap(), "Pong");
    assert_eq!(ping(open).unwrap(), "Pong");
}

#[test]
fn unusable_tls_files_stop_the_start() {
    for (flags, cause) in [
        ("--tls-cert cert.pem", "needs tls_key"),
        ("--tls-key key.pem", "needs tls_cert"),
        ("--tls-cert key.pem --tls-key key.pem", "key.pem: it is not a PEM file of certificates"),
        ("--tls-cert cert.pem --tls-key cert.pem", "private key"),
        ("--tls-cert cert.pem --tls-key absent.pem", "absent.pem"),
    ] {
        let mut server = Server::unstarted(&flags.split(' ').collect::<Vec<_>>());
        issue(&server);
        assert_mentions(&server.fail_to_launch(), &[cause]);
    }
}

#[test]
fn the_unix_socket_is_private_outlives_a_kill_and_goes_at_a_stop() {
    let mut server = Server::start_with(&["--unix-socket", "socket"]);
    let path = server.folder().join("socket");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(ping_unix(&path), "Pong");

    server.variables.push(("MAYBED_PASSWORD", "secret".into()));
    server.restart(Stop::Kill);
    assert_mentions(&ping_unix(&path), &["Authentication required"]);
    server.stop(Stop::Terminate);
    assert!(!path.exists());
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let first = Server::start_with(&["--unix-socket", "socket"]);
    let path = |name| first.folder().join(name);
    let _foreign = UnixListener::bind(path("foreign")).unwrap();
    fs::write(path("notes"), "keep").unwrap();
    for (name, cause) in
        [("socket", "another server"), ("foreign", "another server"), ("notes", "not a socket")]
    {
        let mut second = Server::unstarted(&["--unix-socket", path(name).to_str().unwrap()]);
        assert_mentions(&second.fail_to_launch(), &[name, cause]);
    }
    assert_eq!(ping_unix(&path("socket")), "Pong");
    assert!(UnixStream::connect(path("foreign")).is_ok());
    assert_eq!(fs::read_to_string(path("notes")).unwrap(), "keep");
}
