//! Requests and replies on their way between nodes.

use fastrand::Rng;
use maybed_protocol::{
    AfterRefusal, Decoder, Error, ErrorCode, FilterOp, IfMissing, KeyOp, KeyRequest, Keys,
    MAX_NAME_BYTES, MAX_TRANSACTION_COMMANDS, MAX_WHICH_KEYS, NodesOp, Options, Reply, Request,
    Scan, Span, WhichRow, forward,
};

use crate::harness::{check_forwarded, every_kind_of_reply};
use crate::resp;

/// Between them they make every kind of request.
const COMMANDS: &str = "BF.MADD f a  ccc,BF.EXISTS f a;BF.EXISTS g b,CF.COUNT f a,CF.DEL f a,\
    BF.INSERT f CAPACITY 5 ERROR 1e-300 ITEMS a,CF.RESERVE f 100 BUCKETSIZE 4,MAYBED drop f,\
    DEL f g,FLUSHALL,EXISTS f g,DBSIZE,MAYBED list p,MAYBED which p a,MAYBED which-many p a b,\
    SCAN 7 MATCH a* COUNT 3 TYPE MBbloomCF,KEYS *,BF.INFO f,MAYBED close f,MAYBED clear f,\
    MAYBED flush,MAYBED flush f,BGSAVE,RENAME f g,PEXPIREAT f -5 XX GT,PERSIST f,TTL f,\
    MAYBED ready f,MAYBED unready f,MAYBED rebuild f g seed=random ttl=99y1ns window=1500ms,\
    MAYBED promote g force=1,MAYBED accept-loss,MAYBED reset f,MAYBED merge d a b prob=0.1,\
    MAYBED shrink f,MAYBED compare a b,MAYBED export f,MAYBED export-read 1 2,\
    MAYBED import f 9 replace=1 sync=os,MAYBED import-write 1 2 piece,BF.SCANDUMP f 3,\
    BF.LOADCHUNK f 3 chunk,BF.DEBUG f,COPY f g REPLACE,EVAL_RO text 1 f a,SCRIPT LOAD text,SCRIPT EXISTS a b,SCRIPT FLUSH,\
    MAYBED stats,AUTH user secret,PING,MAYBED nodes,\
    MAYBED nodes add a,MAYBED nodes remove a:1,MAYBED nodes transfer,MAYBED nodes transfer b,\
    MAYBED shards,MAYBED shards plan 1,MAYBED shards move 0 1 5-9,MAYBED shards leave 2,\
    MAYBED position f 1 2,MULTI;BF.MADD f a b;DEL g;PING;CF.ADDNX h c;EXEC,MULTI;EXEC";

fn encoded(request: &Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    forward::encode(request, &mut bytes);
    bytes
}

fn encoded_reply(reply: &Reply) -> Vec<u8> {
    let mut bytes = Vec::new();
    forward::encode_reply(reply, &mut bytes);
    bytes
}

/// Calls `visit` with the last request that each of [`COMMANDS`] makes.
fn for_each_request(mut visit: impl FnMut(&Request)) {
    for commands in COMMANDS.split(',') {
        let words = |line: &str| line.split(' ').map(Vec::from).collect::<Vec<_>>();
        let input: Vec<_> =
            commands.split(';').flat_map(|line| resp::encode(&words(line))).collect();
        let (mut decoder, mut start) = (Decoder::new(1, 1 << 20), 0);
        while start < input.len() {
            let frame = decoder.decode(&input[start..]).unwrap().unwrap();
            start += frame.consumed;
            if start == input.len() {
                assert_eq!(frame.request == Request::Nothing, commands == "PING", "{commands}");
                visit(&frame.request);
            }
        }
    }
}

fn replies() -> Vec<Reply> {
    let chunk = Reply::Many(vec![Reply::Number(1), Reply::Bytes(vec![0, 255])]);
    let more = [
        Reply::Names(vec![b"a".to_vec(), Vec::new()]),
        Reply::Which(vec![WhichRow { bitmap: vec![5], ..WhichRow::new(b"f".to_vec()) }]),
        Reply::Error(Error::new(ErrorCode::Unavailable, "no leader")),
        Reply::Many(vec![chunk, Reply::Many(Vec::new())]),
    ];
    every_kind_of_reply().into_iter().chain(more).collect()
}

fn check<'a>(name: &'a [u8], keys: Keys<'a>) -> KeyRequest<'a> {
    let (if_missing, after_refusal) = (IfMissing::Fail, AfterRefusal::Stop);
    KeyRequest { op: KeyOp::Check, name, keys, if_missing, after_refusal, family: None }
}

#[test]
fn every_request_arrives_as_sent_and_no_part_of_one_is_taken() {
    let mut decoder = forward::Decoder::default();
    for_each_request(|request| {
        let bytes = encoded(request);
        assert_eq!(decoder.decode(&bytes.repeat(2)), Ok((request.clone(), bytes.len())));
        for end in 0..bytes.len() {
            assert!(decoder.decode(&bytes[..end]).is_err(), "{request:?} cut at {end}");
        }
    });
}

#[test]
fn every_reply_arrives_as_sent_and_no_part_of_one_is_taken() {
    for reply in replies() {
        let bytes = encoded_reply(&reply);
        let mut input = &bytes.repeat(2)[..];
        assert_eq!(forward::decode_reply(&mut input).as_ref(), Ok(&reply));
        assert_eq!(input, bytes);
        assert!((0..bytes.len()).all(|end| forward::decode_reply(&mut &bytes[..end]).is_err()));
    }
}

#[test]
fn batches_of_any_keys_arrive_as_sent() {
    let mut decoder = forward::Decoder::default();
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let buffer: Vec<_> = (0..300).map(|_| random.u8(..)).collect();
        let span = |_| {
            let start = random.usize(..200);
            Span::new(start, start + random.usize(..100))
        };
        let spans: Vec<_> = (0..=seed * 10).map(span).collect();
        let request = Request::Keys(check(&buffer[..9], Keys::new(&buffer, &spans)));
        assert_eq!(decoder.decode(&encoded(&request)).unwrap().0, request, "seed {seed}");
    }
}

/// Nodes of two versions must read each other in a rolling upgrade.
#[test]
fn the_bytes_stay_as_they_are() {
    let mut bytes = Vec::new();
    for_each_request(|request| forward::encode(request, &mut bytes));
    replies().iter().for_each(|reply| forward::encode_reply(reply, &mut bytes));
    let digest =
        bytes.iter().fold(0_u64, |sum, &byte| sum.wrapping_mul(257).wrapping_add(byte.into()));
    assert_eq!((bytes.len(), digest), (1743, 16733276996278045921));
}

#[test]
fn requests_that_no_caller_can_make_are_refused() {
    let long = [b'n'; 2 * MAX_NAME_BYTES + 1];
    let name = &long[..=MAX_NAME_BYTES];
    let (short_spans, long_spans) =
        (vec![Span::new(0, 1); MAX_WHICH_KEYS + 1], [Span::new(0, name.len()); 2]);
    let (keys, long_names) =
        (|count| Keys::new(&long, &short_spans[..count]), Keys::new(&long, &long_spans));
    let batch = |count, request| Request::Batch(vec![Request::Keys(request); count]);
    let create = |options| Request::Create { name: b"f", options: Box::new(options), family: None };
    let merge =
        |sources, prob| Request::FilterOp(FilterOp::Merge { destination: b"f", sources, prob });
    let scan = |count, pattern| Request::Scan(Scan { cursor: 0, count, pattern, family: None });
    for (index, request) in [
        Request::Keys(check(name, keys(1))),
        Request::Keys(check(b"f", keys(0))),
        Request::Keys(KeyRequest { op: KeyOp::Count, ..check(b"f", keys(1025)) }),
        batch(0, check(b"f", keys(1))),
        batch(1025, check(b"f", keys(1))),
        batch(2, check(name, keys(1))),
        batch(2, KeyRequest { op: KeyOp::Count, ..check(b"f", keys(1)) }),
        Request::Batch(vec![Request::DropAll]),
        Request::Transaction(vec![batch(2, check(b"f", keys(1)))]),
        Request::DropExisting { names: long_names },
        Request::Which { prefix: b"", keys: keys(2), names_only: true },
        Request::Which { prefix: b"", keys: keys(MAX_WHICH_KEYS + 1), names_only: false },
        Request::Rename { from: b"f", to: name, replace: false },
        create(Options { prob: Some(f64::NAN), ..Options::default() }),
        create(Options { bucket_size: Some(0), ..Options::default() }),
        create(Options { ttl: Some(std::time::Duration::MAX), ..Options::default() }),
        merge(keys(10_001), None),
        merge(long_names, None),
        merge(keys(1), Some(f64::NAN)),
        scan(0, None),
        scan(1, Some(&long)),
        Request::FilterOp(FilterOp::DumpRead {
            name: b"f",
            iterator: u64::MAX,
            family: maybed_protocol::Family::Bloom,
        }),
        Request::Nodes(NodesOp::Add { address: "a\nb" }),
        Request::Transaction(vec![Request::Drop { name }]),
        Request::Transaction(vec![Request::Transaction(Vec::new())]),
        Request::Transaction(vec![Request::Transaction(vec![Request::DropAll])]),
        Request::Transaction(vec![Request::Stats; 65]),
        Request::Transaction(vec![Request::Nothing; MAX_TRANSACTION_COMMANDS + 1]),
    ]
    .iter()
    .enumerate()
    {
        let outcome = forward::Decoder::default().decode(&encoded(request)).map(drop);
        assert_eq!(outcome.map_err(|error| error.code), Err(ErrorCode::Malformed), "case {index}");
    }
    let deep = (0..3).fold(Reply::Done, |reply, _| Reply::Many(vec![reply]));
    assert!(forward::decode_reply(&mut &encoded_reply(&deep)[..]).is_err());
}

#[test]
fn damaged_bytes_are_refused_or_read_as_something_valid() {
    let mut samples: Vec<_> = replies().iter().map(encoded_reply).collect();
    for_each_request(|request| samples.push(encoded(request)));
    let mut accepted = 0;
    for seed in 0..20_000 {
        let mut random = Rng::with_seed(seed);
        let mut input = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..input.len());
            match random.u8(..4) {
                0 => input[at] = random.u8(..),
                1 => input[at] ^= 1 << random.u8(..8),
                2 => input.insert(at, *random.choice(&[0, 1, 0x7f, 0xff]).unwrap()),
                _ => drop(input.remove(at)),
            }
        }
        accepted += usize::from(check_forwarded(&input));
    }
    assert!((1000..19_000).contains(&accepted), "{accepted}");
}
