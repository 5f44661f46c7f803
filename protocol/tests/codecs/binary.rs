use bytes::BytesMut;
use maybed_protocol::binary::{ClientCodec, CodecError, CommandCall, GREETING, KeyCall};
use maybed_protocol::{Answer, Answers, Decoder, ErrorCode, KeyOp, Reply};
use tokio_util::codec::{Decoder as _, Encoder};

use crate::harness::{check_any_input, every_kind_of_reply};

const SERVER_GREETING: &[u8] = b"\xbf\x01\0\x10\0\0";

/// Reads replies that arrive a byte at a time.
pub fn read_replies(output: &[u8]) -> Result<Vec<Reply>, CodecError> {
    let (mut codec, mut input, mut replies) = (ClientCodec::default(), BytesMut::new(), Vec::new());
    for &byte in output {
        input.extend([byte]);
        replies.extend(codec.decode(&mut input)?);
    }
    codec.decode_eof(&mut input).map(|_| replies)
}

#[test]
fn the_manuals_examples_are_what_the_codec_does() {
    let manual = include_str!("../../../docs/binary-protocol.md");
    let bytes_after = |marker: &str| -> Vec<u8> {
        let lines = manual.lines().filter_map(|line| line.strip_prefix(marker)?.split('#').next());
        let hex: String = lines.flat_map(str::split_whitespace).collect();
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    };
    let (mut codec, mut sent) = (ClientCodec::default(), BytesMut::new());
    codec.encode(CommandCall(["create", "f", "grow=0"]), &mut sent).unwrap();
    for (op, name, keys) in [
        (KeyOp::Check, "f", &["a", "b", "c"][..]),
        (KeyOp::Add, "f", &["a", "!", "c"]),
        (KeyOp::Check, "missing", &["a"]),
    ] {
        codec.encode(KeyCall { op, name: name.as_bytes(), keys }, &mut sent).unwrap();
    }
    assert_eq!(bytes_after("C: "), sent);
    assert_eq!(bytes_after("S: "), check_any_input(&sent, 16 << 20).output);
}

#[test]
fn replies_survive_the_wire() {
    let mut input = BytesMut::new();
    CommandCall(["stats"]).write(4096, &mut input).unwrap();
    let mut decoder = Decoder::new(1, 4096);
    decoder.decode(&GREETING).unwrap();
    let format = decoder.decode(&input).unwrap().unwrap().format;
    let mut random = fastrand::Rng::with_seed(1);
    let bitmaps = (0..40).map(|count| {
        let values = (0..count).map(|_| Answer::from(random.bool())).collect();
        Reply::Answers(Answers { values, refusal: None })
    });
    let carried =
        every_kind_of_reply().into_iter().take_while(|reply| !matches!(reply, Reply::Page { .. }));
    let replies: Vec<_> = carried.chain(bitmaps).collect();
    let mut output = SERVER_GREETING.to_vec();
    replies.iter().for_each(|reply| format.render(reply, &mut output));
    assert_eq!(read_replies(&output).unwrap(), replies);
}

#[test]
fn error_codes_survive_the_wire() {
    for number in 1..=ErrorCode::Internal as u16 {
        assert_eq!(ErrorCode::from_number(number) as u16, number);
    }
    assert_eq!(ErrorCode::from_number(u16::MAX), ErrorCode::Internal);
}

#[test]
fn a_bad_frame_gets_one_error_and_only_bad_framing_ends_the_connection() {
    for (input, code, closed) in [
        (&b"\xbf\x02"[..], ErrorCode::Malformed, true),
        (b"\xbf\x01\xff\xff\xff\xff", ErrorCode::TooLarge, true),
        (b"\xbf\x01\0\0\0\0", ErrorCode::Malformed, true),
        (b"\xbf\x01\x03\0\0\0\x01ab", ErrorCode::Malformed, true),
        (b"\xbf\x01\x09\0\0\0\x01\xff\xff\xff\xff", ErrorCode::Malformed, true),
        (b"\xbf\x01\x01\0\0\0\x63", ErrorCode::UnknownCommand, false),
        (b"\xbf\x01\x01\0\0\0\0", ErrorCode::UnknownCommand, false),
        (b"\xbf\x01\x06\0\0\0\x01\x01\0\0\0f", ErrorCode::BadArguments, false),
    ] {
        let transcript = check_any_input(input, 4096);
        let replies = read_replies(&transcript.output).unwrap();
        assert!(matches!(&replies[..], [Reply::Error(error)] if error.code == code), "{replies:?}");
        assert_eq!(transcript.closed, closed);
    }
}

#[test]
fn the_client_learns_the_limit_and_writes_nothing_of_a_call_over_it() {
    let (mut codec, mut out) = (ClientCodec::default(), BytesMut::new());
    assert_eq!(codec.read_greeting(&mut SERVER_GREETING.into()).unwrap(), Some(4096));
    let call = |bytes| KeyCall { op: KeyOp::Add, name: b"f", keys: [vec![1; bytes]] };
    let result = codec.encode(call(4096 - 13), &mut out);
    assert!(matches!(result, Err(CodecError::RequestTooLarge { limit_bytes: 4096 })));
    codec.encode(call(4096 - 14), &mut out).unwrap();
    let replies = read_replies(&check_any_input(&out, 4096).output).unwrap();
    assert_eq!(replies, [Reply::Answers(Answers { values: vec![Answer::Yes], refusal: None })]);
}

#[test]
fn the_client_trusts_no_declared_size() {
    let read = |frame: &[u8]| read_replies(&[SERVER_GREETING, frame].concat()).unwrap_err();
    assert!(matches!(read(b"\xff\xff\xff\xff"), CodecError::ReplyTooLarge { .. }));
    assert!(matches!(read(b"\x05\0\0\0\x01\xff\xff\xff\xff"), CodecError::Malformed));
    assert!(matches!(read(b"\x02\0\0\0\0\0"), CodecError::Malformed));
    let turned_away = read_replies(b"Client Error: busy\n").unwrap_err();
    assert_eq!(turned_away.to_string(), "the server answered in text: Client Error: busy");
}
