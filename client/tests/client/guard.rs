//! The guard hides no row.

use std::time::Duration;

use maybed_client::{Error, ErrorCode, Guard, GuardCounts};
use tokio::join;

use crate::mock::Mock;

async fn read(guard: &Guard) -> Option<&'static str> {
    guard.read("k", || async { Ok::<_, ()>(Some("row")) }).await.unwrap()
}

#[tokio::test]
async fn only_a_no_skips_the_lookup() {
    let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
    let guard = Guard::new(client.filter("f")).check_timeout(Duration::from_secs(10));
    for yes in [false, true] {
        let (row, ()) = join!(read(&guard), async {
            peer.expect("1 f k").await;
            peer.answer(yes).await;
        });
        assert_eq!(row.is_some(), yes);
    }
    let (row, ()) = join!(read(&guard), async {
        peer.expect("1 f k").await;
        peer.refuse(ErrorCode::NoSuchFilter).await;
    });
    assert_eq!(row, Some("row"));
    assert_eq!(read(&guard.clone().check_timeout(Duration::from_millis(10))).await, Some("row"));
    assert_eq!(guard.counts(), GuardCounts { skipped: 1, passed: 1, unguarded: 2 });
}

#[tokio::test]
async fn reads_do_not_wait_for_a_server_that_is_down() {
    let mock = Mock::new().await;
    let client = mock.builder().lazy().connect().await.unwrap();
    let guard = Guard::new(client.filter("f")).check_timeout(Duration::MAX);
    assert_eq!(read(&guard).await, Some("row"));
}

#[tokio::test]
async fn a_row_is_committed_only_after_its_key_is_acknowledged() {
    let (client, mut peer) = Mock::new().await.connect(|builder| builder).await;
    let guard = Guard::new(client.filter("f"));
    let commits = std::cell::Cell::new(0);
    let write =
        || guard.write("k", || async { Ok::<_, Error>(commits.replace(commits.get() + 1)) });
    let (outcome, ()) = join!(write(), async {
        peer.expect("2 f k").await;
        assert_eq!(commits.get(), 0);
        peer.answer(true).await;
    });
    assert_eq!(outcome, Ok(0));
    let (outcome, ()) = join!(write(), async {
        peer.expect("2 f k").await;
        drop(peer);
    });
    assert!(outcome.unwrap_err().is_outcome_unknown());
    assert_eq!(commits.get(), 1);
}
