//! Times decoding and rendering, with no filter and no socket. Run it with `--release`.

use std::hint::black_box;
use std::time::Instant;

use bytes::BytesMut;
use maybed_protocol::binary::{GREETING, KeyCall};
use maybed_protocol::{Answer, Answers, Decoder, KeyOp, Reply, Request};

const KEYS: usize = 4000;
const ROUNDS: usize = 500;

type Encode = fn(&str, &[String]) -> Vec<u8>;

fn main() {
    let keys: Vec<_> = (0..KEYS).map(|i| format!("key:{i:011}")).collect();
    let protocols: [(_, &[u8], Encode); 3] =
        [("text", b"", text), ("binary", &GREETING, binary), ("RESP", b"", resp)];
    println!("ns a key  {:>8} {:>9} {:>8}", "batch", "coalesced", "spread");
    for (protocol, greeting, encode) in protocols {
        let [batch, coalesced, spread] =
            [(1000, 1), (1, 1), (1, 2)].map(|(per_command, filters)| {
                let commands = keys.chunks(per_command).enumerate();
                let input: Vec<_> = commands
                    .flat_map(|(i, keys)| encode(&format!("users{}", i % filters), keys))
                    .collect();
                best_ns_a_key(greeting, &input)
            });
        println!("{protocol:<9} {batch:>8.1} {coalesced:>9.1} {spread:>8.1}");
    }
}

fn best_ns_a_key(greeting: &[u8], input: &[u8]) -> f64 {
    let mut decoder = Decoder::new(0, 16 << 20);
    decoder.decode(greeting).expect("the greeting is valid");
    let answers: Vec<_> = (0..KEYS).map(|_| Answer::from(fastrand::bool())).collect();
    let (mut reply, mut out) = (Reply::Answers(Answers::default()), Vec::new());
    let round = |_| {
        let (started, mut rest, mut unused) = (Instant::now(), input, &answers[..]);
        out.clear();
        while let Ok(Some(frame)) = &decoder.decode(black_box(rest)) {
            let key_count = match &frame.request {
                Request::Keys(request) => request.keys.len(),
                _ => frame.format.commands(),
            };
            if let Reply::Answers(reply) = &mut reply {
                reply.values.clear();
                reply.values.extend(unused.split_off(..key_count).unwrap_or_default());
            }
            black_box(frame).format.render(&reply, &mut out);
            rest = &rest[frame.consumed..];
        }
        assert!(unused.is_empty());
        started.elapsed().as_secs_f64() * 1e9 / KEYS as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

fn text(name: &str, keys: &[String]) -> Vec<u8> {
    let command = if keys.len() == 1 { "c" } else { "m" };
    format!("{command} {name} {}\n", keys.join(" ")).into()
}

fn binary(name: &str, keys: &[String]) -> Vec<u8> {
    let mut out = BytesMut::new();
    let call = KeyCall { op: KeyOp::Check, name: name.as_bytes(), keys };
    call.write(usize::MAX, &mut out).expect("the frame is small");
    out.into()
}

fn resp(name: &str, keys: &[String]) -> Vec<u8> {
    let command = if keys.len() == 1 { "BF.EXISTS" } else { "BF.MEXISTS" };
    let words = [command, name].into_iter().chain(keys.iter().map(String::as_str));
    let words: String = words.map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{words}", keys.len() + 2).into()
}
