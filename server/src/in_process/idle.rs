//! The memory of a connection that waits for its next request.

use std::pin::pin;

use maybed_engine::SimulatedDisk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::{ask, boot, finish, poll};
use crate::connection;

const MAX_IDLE_BYTES: usize = 8 << 10;
const KEYS: usize = 20_000;

/// One large check in each protocol.
fn requests() -> [Vec<u8>; 3] {
    let text = format!("multi f{}\n", " k".repeat(KEYS));
    let resp = format!("*{}\r\n$10\r\nBF.MEXISTS\r\n$1\r\nf\r\n", KEYS + 2);
    let body = [&b"\x01\x01\0\0\0f"[..], &b"\x01\0\0\0k".repeat(KEYS)].concat();
    let binary = [&[0xBF, 1][..], &(body.len() as u32).to_le_bytes(), &body].concat();
    [text.into(), (resp + &"$1\r\nk\r\n".repeat(KEYS)).into(), binary]
}

#[test]
fn an_idle_connection_holds_under_8_kib_whatever_it_did_before() {
    let (shared, stop) = (&boot(SimulatedDisk::new(0)).unwrap(), CancellationToken::new());
    ask(shared, "create f");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = runtime.enter();
    for request in requests() {
        let (mut caller, stream) = tokio::io::duplex(1 << 20);
        let permit = finish(shared.connections.admit(false)).unwrap();
        let mut task =
            pin!(connection::serve(stream, connection::Port::Main, shared, permit, &stop));
        let mut send = |bytes| {
            finish(caller.write_all(bytes)).unwrap();
            // It gives other connections a few turns on the way.
            assert!((0..100).all(|_| poll(task.as_mut()).is_pending()));
        };
        let (most, last) = request.split_at(request.len() - 1);
        send(most);
        assert!(shared.buffers.used() >= most.len(), "buffers are not accounted for");
        send(last);
        let reply_bytes = finish(caller.read_buf(&mut Vec::with_capacity(1 << 20))).unwrap();
        assert!(reply_bytes > KEYS / 8, "only {reply_bytes} bytes of answers");

        let (state_bytes, buffer_bytes) = (size_of_val(&*task), shared.buffers.used());
        println!("{state_bytes} bytes of state and {buffer_bytes} of buffers");
        assert!(state_bytes + buffer_bytes < MAX_IDLE_BYTES);
    }
}
