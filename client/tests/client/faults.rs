//! Lost connections, late replies and wrong ones.

use std::time::Duration;

use maybed_client::{Error, ErrorCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::join;

use crate::mock::Mock;

const SHORT: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_cancelled_call_keeps_its_place() {
    let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
    let filter = client.filter("f");
    tokio::select! {
        _ = filter.check("absent") => panic!("nothing was answered"),
        () = peer.expect("1 f absent") => {}
    }
    let (answer, ()) = join!(filter.check("present"), async {
        peer.expect("1 f present").await;
        peer.answer(false).await;
        peer.answer(true).await;
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn late_replies_go_to_no_other_call() {
    let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
    let hasty = client.with_timeout(SHORT).filter("f");
    assert_eq!(hasty.check("a").await, Err(Error::Timeout));
    assert_eq!(hasty.add("b").await, Err(Error::OutcomeUnknown(Error::Timeout.into())));
    let filter = client.filter("f");
    let (answer, ()) = join!(filter.check("c"), async {
        for (frame, yes) in [("1 f a", false), ("2 f b", false), ("1 f c", true)] {
            peer.expect(frame).await;
            peer.answer(yes).await;
        }
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn a_client_until_a_disconnect_sends_nothing_on_the_next_connection() {
    let mock = Mock::new().await;
    let (client, mut peer) = mock.connect(|builder| builder).await;
    let bound = client.until_disconnect().filter("f");
    let (checked, mut peer) = join!(bound.check("a"), async {
        peer.expect("1 f a").await;
        drop(peer);
        mock.admit().await
    });
    for outcome in [checked, bound.add("b").await] {
        assert!(matches!(outcome, Err(Error::Disconnected(_))), "{outcome:?}");
    }
    let renewed = client.until_disconnect().filter("f");
    let (answer, ()) = join!(renewed.check("c"), async {
        peer.expect("1 f c").await;
        peer.answer(true).await;
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn after_a_lost_connection_checks_are_sent_again_and_writes_are_not() {
    let mock = Mock::new().await;
    let (client, mut peer) = mock.connect(|builder| builder).await;
    let filter = client.filter("f");
    let (added, checked, removed, _peer) = join!(biased; filter.add("a"), filter.check("b"), filter.remove("c"), async {
        for frame in ["2 f a", "1 f b", "4 f c"] {
            peer.expect(frame).await;
        }
        drop(peer);
        let mut peer = mock.admit().await;
        peer.expect("1 f b").await;
        peer.answer(true).await;
        peer
    });
    assert!(added.unwrap_err().is_outcome_unknown());
    assert!(removed.unwrap_err().is_outcome_unknown());
    assert_eq!(checked, Ok(true));
}

#[tokio::test]
async fn a_check_that_keeps_ending_connections_is_given_up() {
    let mock = Mock::new().await;
    let filter = mock.builder().lazy().connect().await.unwrap().filter("f");
    let (answer, ()) = join!(filter.check("a"), async {
        for _ in 0..3 {
            mock.admit().await.expect("1 f a").await;
        }
    });
    assert!(matches!(answer, Err(Error::Disconnected(_))), "{answer:?}");
}

#[tokio::test]
async fn a_wrong_reply_is_an_error_and_ends_the_connection() {
    let (done, no_answers, two_answers) = (&[0][..], &[1, 0, 0, 0, 0][..], &[1, 2, 0, 0, 0, 0][..]);
    for body in [done, no_answers, two_answers] {
        let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
        let filter = client.filter("f");
        let (answer, ()) = join!(filter.check("a"), async {
            peer.expect("1 f a").await;
            peer.reply(body).await;
        });
        assert_eq!(answer, Err(Error::UnfitReply));
        assert!(peer.0.read_u8().await.is_err());
    }
}

#[tokio::test]
async fn garbage_and_huge_lengths_leave_a_write_in_doubt() {
    for bytes in [&[0xFF; 4][..], &[1, 0, 0, 0, 99], &[5, 0, 0, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF]] {
        let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
        let filter = client.filter("f");
        let (answer, ()) = join!(filter.add("a"), async {
            peer.expect("2 f a").await;
            peer.0.write_all(bytes).await.unwrap();
        });
        let Err(Error::OutcomeUnknown(cause)) = answer else { panic!("{answer:?}") };
        assert!(matches!(*cause, Error::Disconnected(_)), "{cause:?}");
    }
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let mock = Mock::new().await;
    let (client, _silent) = mock.connect(|builder| builder.connect_timeout(10 * SHORT)).await;
    assert_eq!(client.with_timeout(SHORT).filter("f").check("a").await, Err(Error::Timeout));
    let filter = client.filter("f");
    let (answer, _peer) = join!(filter.check("b"), async {
        let mut peer = mock.admit().await;
        peer.expect("1 f b").await;
        peer.answer(true).await;
        peer
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn a_write_that_finds_the_queue_full_is_never_sent() {
    let (client, mut peer) = Mock::new().await.connect(|builder| builder.queue_bytes(1)).await;
    let (filter, hasty) = (client.filter("f"), client.with_timeout(SHORT).filter("f"));
    let (first, ()) = join!(filter.check("a"), async {
        peer.expect("1 f a").await;
        assert_eq!(hasty.add("b").await, Err(Error::Timeout));
        peer.answer(true).await;
    });
    assert_eq!(first, Ok(true));
    drop((client, filter, hasty));
    assert!(peer.0.read_u8().await.is_err(), "the connection ends with nothing more on it");
}

#[tokio::test]
async fn a_write_waits_out_a_server_that_turns_callers_away() {
    let mock = Mock::new().await;
    let filter = mock.builder().password("pass word").lazy().connect().await.unwrap().filter("f");
    let (answer, _peer) = join!(filter.add("a"), async {
        let mut full = mock.accept().await;
        full.refuse(ErrorCode::Overloaded).await;
        let mut peer = mock.accept().await;
        peer.expect("0 auth pass word").await;
        peer.reply(&[0]).await;
        peer.tell_limit().await;
        peer.expect("2 f a").await;
        peer.answer(true).await;
        peer
    });
    assert_eq!(answer, Ok(true));
}

#[tokio::test]
async fn a_server_that_never_greets_is_named_in_the_error() {
    let mock = Mock::new().await;
    let error = mock.builder().connect_timeout(SHORT).connect().await.unwrap_err();
    assert!(matches!(error, Error::Connect { .. }), "{error:?}");
    let client = mock.builder().timeout(SHORT).lazy().connect().await.unwrap();
    let error = client.filter("f").add("a").await.unwrap_err();
    assert!(matches!(error, Error::Connect { .. }), "{error:?}");
}

#[tokio::test]
async fn a_transfer_and_a_client_that_fails_fast_do_not_wait_for_a_dead_server() {
    let mock = Mock::new().await;
    let (client, mut peer) = mock.connect(|builder| builder.timeout(Duration::MAX)).await;
    let filter = client.filter("f");
    let (export, ()) = join!(filter.export(), async {
        peer.expect("0 export f").await;
        peer.fields(&["transfer", "1", "bytes", "100"]).await;
    });
    drop((mock, peer));
    let calls = async {
        [export.unwrap().next_piece().await.map(drop), client.failing_fast().ping().await]
    };
    for outcome in tokio::time::timeout(Duration::from_secs(60), calls).await.unwrap() {
        assert!(matches!(outcome, Err(Error::Connect { .. })), "{outcome:?}");
    }
    let waiting = tokio::time::timeout(SHORT, client.ping()).await;
    assert!(waiting.is_err(), "other calls wait for a restart");
}

#[tokio::test]
async fn a_probe_sends_no_password_and_takes_a_request_for_one_as_an_answer() {
    let mock = Mock::new().await;
    let builder = mock.builder().password("secret");
    for (code, is_alive) in [(ErrorCode::Unauthenticated, true), (ErrorCode::Overloaded, false)] {
        let (outcome, ()) = join!(builder.probe(), async {
            let mut peer = mock.accept().await;
            peer.expect("0 stats").await;
            peer.refuse(code).await;
        });
        assert_eq!(outcome.is_ok(), is_alive);
    }
}

#[tokio::test]
async fn a_batch_that_precedes_the_connection_is_cut_by_the_servers_own_limit() {
    let mock = Mock::new().await;
    let client = mock.builder().lazy().connect().await.unwrap();
    let key = "k".repeat(1000);
    let (answers, ()) = join!(client.filter("f").add_many([&key, &key]), async {
        let mut peer = mock.admit().await;
        peer.expect("0 ping").await;
        peer.reply(&[0]).await;
        peer.expect(&format!("2 f {key} {key}")).await;
        peer.reply(&[1, 2, 0, 0, 0, 1]).await;
    });
    assert_eq!(answers, Ok(vec![true, false]));
}
