//! Mirrors of a server that takes their snapshot away.

use maybed_client::ErrorCode;
use tokio::join;

use crate::mock::Mock;

#[tokio::test]
async fn a_new_mirror_starts_again_if_its_filter_is_replaced_during_the_download() {
    const OPEN: &str = "0 mirror-call f open 536870912 secret=1";

    let mock = Mock::new().await;
    let (client, _idle) = mock.connect(|builder| builder).await;
    let filter = client.filter("f");
    let (mirror, _peer) = join!(filter.mirror(), async {
        let mut peer = mock.admit().await;
        peer.expect(OPEN).await;
        peer.fields(&["mirror", "7", "sequence", "1", "bytes", "1000"]).await;
        peer.expect("0 mirror-call f read 7 0").await;
        peer.refuse(ErrorCode::Conflict).await;
        peer.expect("0 mirror-call f close 7 0").await;
        peer.reply(&[0]).await;
        peer.expect(OPEN).await;
        peer.refuse(ErrorCode::TooLarge).await;
        peer
    });
    assert_eq!(mirror.unwrap_err().code(), Some(ErrorCode::TooLarge));
}
