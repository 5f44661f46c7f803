#![no_main]

use bytes::BytesMut;
use maybed_protocol::binary::{ClientCodec, GREETING};
use tokio_util::codec::Decoder;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let output = maybed_fuzz::converse(&GREETING, data);
    assert!(client_reads_all(&output));
    // The same bytes as a server's, which the client must survive.
    client_reads_all(&[&GREETING[..], &[0xff; 4], data].concat());
});

fn client_reads_all(bytes: &[u8]) -> bool {
    let (mut codec, mut input) = (ClientCodec::default(), BytesMut::from(bytes));
    while let Ok(Some(_)) = codec.decode(&mut input) {}
    input.is_empty()
}
