//! A client with the addresses of a group.

use std::time::Duration;

use maybed_client::{Builder, Client, Error, ErrorCode, blocking};
use tokio::io::AsyncReadExt;
use tokio::join;
use tokio::net::TcpSocket;

use crate::mock::{Mock, Peer};
use crate::served::{options, start};

/// Longer than any test may take, so that no timeout can be what makes one pass.
const FOREVER: Duration = Duration::from_hours(1);

struct Pair {
    first: Mock,
    second: Mock,
}

impl Pair {
    async fn new() -> Self {
        Self { first: Mock::new().await, second: Mock::new().await }
    }

    fn builder(&self) -> Builder {
        let addresses = format!("{}, {}", self.first.address(), self.second.address());
        Client::builder(addresses).timeout(FOREVER).connect_timeout(FOREVER)
    }

    /// A client that is connected to the first.
    async fn connect(&self) -> (Client, Peer) {
        let (client, peer) = join!(self.builder().connect(), self.first.admit());
        (client.unwrap(), peer)
    }
}

/// An address that refuses connections for as long as the socket is kept.
fn closed_port() -> (String, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().to_string(), socket)
}

/// Takes a connection, and refuses its first call.
async fn be_unavailable(mock: &Mock, frame: &str) {
    let mut peer = mock.admit().await;
    peer.expect(frame).await;
    peer.refuse(ErrorCode::Unavailable).await;
}

#[test]
fn calls_go_to_a_server_that_works_and_on_when_it_stops() {
    let ((closed, _socket), mut servers) = (closed_port(), vec![start(), start()]);
    let addresses: Vec<_> = servers.iter().map(|(server, _)| server.address.to_string()).collect();
    // Each server has one filter, named after its address.
    for address in &addresses {
        blocking::Client::connect(address).unwrap().create(address, &options("")).unwrap();
    }
    let client = blocking::Client::connect(format!("{closed},{}", addresses.join(",")));
    let client = client.unwrap().failing_fast();
    while !servers.is_empty() {
        let name = String::from_utf8(client.list("").unwrap().remove(0).name).unwrap();
        assert_eq!(client.as_async().address().to_string(), name);
        assert_eq!(client.filter(&name).add("a"), Ok(true));
        servers.retain(|(server, _)| server.address.to_string() != name);
    }
    assert!(matches!(client.ping(), Err(Error::Connect { .. })));
}

#[tokio::test]
async fn a_server_that_never_greets_does_not_hold_up_the_next() {
    let pair = Pair::new().await;
    let (client, _peer) = join!(pair.builder().connect(), pair.second.admit());
    assert_eq!(client.unwrap().address().to_string(), pair.second.address());
}

#[tokio::test]
async fn when_no_server_works_the_error_names_each_or_gives_a_refusal() {
    let ((one, _first), (two, _second), mock) = (closed_port(), closed_port(), Mock::new().await);
    let error = Client::connect(format!("{one},{two}")).await.unwrap_err();
    let Error::Connect { cause, .. } = error else { panic!("{error:?}") };
    assert!(cause.contains(&one) && cause.contains(&two), "{cause}");

    let (outcome, ()) = join!(Client::connect(format!("{one},{},{two}", mock.address())), async {
        let mut peer = mock.accept().await;
        peer.expect("0 stats").await;
        peer.refuse(ErrorCode::Unauthenticated).await;
    });
    assert_eq!(outcome.unwrap_err().code(), Some(ErrorCode::Unauthenticated));
}

#[tokio::test]
async fn after_a_lost_connection_the_next_server_gets_the_checks_and_not_the_writes() {
    let pair = Pair::new().await;
    let (client, mut peer) = pair.connect().await;
    let filter = client.filter("f");
    let (removed, checked, _peer) = join!(biased; filter.remove("a"), filter.check("b"), async {
        peer.expect("4 f a").await;
        peer.expect("1 f b").await;
        drop(peer);
        let mut peer = pair.second.admit().await;
        peer.expect("1 f b").await;
        peer.answer(true).await;
        peer
    });
    assert!(removed.unwrap_err().is_outcome_unknown());
    assert_eq!(checked, Ok(true));
}

#[tokio::test]
async fn an_unavailable_server_answers_what_it_has_and_only_its_refusals_are_repeated() {
    let pair = Pair::new().await;
    let (client, mut peer) = pair.connect().await;
    let filter = client.filter("f");
    let (a, b, c, d, _peer) = join!(biased;
        filter.remove("a"), filter.remove("b"), filter.remove("c"), filter.remove("d"),
        async {
            for key in ["a", "b", "c", "d"] {
                peer.expect(&format!("4 f {key}")).await;
            }
            peer.refuse(ErrorCode::Unavailable).await;
            // A client that left at once would be at the second server by now.
            assert!(tokio::time::timeout(Duration::from_millis(50), peer.0.read_u8()).await.is_err());
            peer.answer(true).await;
            peer.refuse(ErrorCode::OutcomeUnknown).await;
            peer.refuse(ErrorCode::Unavailable).await;
            let mut peer = pair.second.admit().await;
            for (frame, yes) in [("4 f a", true), ("4 f d", false)] {
                peer.expect(frame).await;
                peer.answer(yes).await;
            }
            peer
        }
    );
    assert_eq!([a, b, d], [Ok(true), Ok(true), Ok(false)]);
    assert!(c.unwrap_err().is_outcome_unknown());
}

#[tokio::test]
async fn a_batch_of_writes_that_was_partly_done_is_not_repeated() {
    let (client, mut peer) = Pair::new().await.connect().await;
    let (outcome, ()) = join!(client.filter("f").remove_many(["a", "b"]), async {
        peer.expect("4 f a b").await;
        peer.refuse_after_one_yes(ErrorCode::Unavailable).await;
    });
    let Err(Error::Partial { done, cause }) = outcome else { panic!("{outcome:?}") };
    assert_eq!((done, cause.code()), (vec![true], Some(ErrorCode::Unavailable)));
}

#[tokio::test]
async fn a_call_goes_round_the_group_until_it_has_a_leader() {
    let pair = Pair::new().await;
    let filter = pair.builder().lazy().connect().await.unwrap().filter("f");
    let (answer, _peer) = join!(filter.check("a"), async {
        for mock in [&pair.first, &pair.second].repeat(2) {
            be_unavailable(mock, "1 f a").await;
        }
        let mut peer = pair.first.admit().await;
        peer.expect("1 f a").await;
        peer.answer(true).await;
        peer
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn a_client_that_fails_fast_asks_each_server_once() {
    let pair = Pair::new().await;
    let filter = pair.builder().lazy().connect().await.unwrap().failing_fast().filter("f");
    let (answer, ()) = join!(filter.add("a"), async {
        be_unavailable(&pair.first, "2 f a").await;
        be_unavailable(&pair.second, "2 f a").await;
    });
    assert_eq!(answer.unwrap_err().code(), Some(ErrorCode::Unavailable));
}

#[tokio::test]
async fn a_slow_server_is_kept_and_a_frozen_one_is_left() {
    let pair = Pair::new().await;
    let (client, mut peer) = pair.connect().await;
    let filter = client.filter("f");
    let (answers, _peers) =
        join!(async { [filter.add("a").await, filter.check("b").await] }, async {
            peer.expect("2 f a").await;
            // The client asks whether it is alive, and hangs up once it knows.
            assert!(pair.first.admit().await.0.read_u8().await.is_err());
            peer.answer(true).await;
            peer.expect("1 f b").await;
            let mut next = pair.second.admit().await;
            next.expect("1 f b").await;
            next.answer(false).await;
            (peer, next)
        });
    assert_eq!(answers, [Ok(true), Ok(false)]);
}
