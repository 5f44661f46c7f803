//! A connection to a server without state. The fuzz targets use it too.
//!
//! The filter `missing` does not exist, `cuckoo` is of that kind and `damaged` in that state. A
//! key is refused if it starts with `!`, and otherwise gets Yes if its last byte is odd.

use std::time::Duration;

use maybed_protocol::{
    AfterRefusal, Answer, Answers, Counters, Decoder, Error, ErrorCode, FilterInfo, IfMissing,
    KeyOp, KeyRequest, Kind, ListRow, MAX_NAME_BYTES, Outcome, Outcomes, Reply, ReplyFormat,
    Request, State, SyncMode, Ttl, forward,
};

/// All that can be observed of a connection, apart from how its commands were coalesced.
#[derive(Debug, Default, PartialEq)]
pub struct Transcript {
    /// The requests that have an effect, with an entry for each key.
    pub requests: Vec<String>,
    pub output: Vec<u8>,
    pub closed: bool,
}

/// Delivers `input` in pieces of the lengths that `next_piece` gives.
pub fn converse(
    input: &[u8],
    limit: usize,
    mut next_piece: impl FnMut() -> usize,
    mut inspect: impl FnMut(&ReplyFormat),
) -> Transcript {
    let (mut decoder, mut transcript) = (Decoder::new(7, limit), Transcript::default());
    decoder.use_scripts(Default::default());
    let (mut start, mut end) = (0, 0_usize);
    while !transcript.closed {
        let is_chunk = input.get(start + 9..start + 21).is_some_and(is_load_chunk);
        let limit = if is_chunk { limit + MAX_NAME_BYTES + 128 } else { limit };
        assert!(decoder.upcoming_names(&input[start..end], 2, &mut Vec::new()) <= end - start);
        match decoder.decode(&input[start..end]) {
            Ok(Some(frame)) => {
                assert!((1..=limit.min(end - start)).contains(&frame.consumed));
                start += frame.consumed;
                let mut forwarded = Vec::new();
                forward::encode(&frame.request, &mut forwarded);
                assert_eq!(
                    forward::Decoder::default().decode(&forwarded).unwrap().0,
                    frame.request
                );
                let reply = execute(&frame.request, &mut transcript.requests);
                frame.format.render(&reply, &mut transcript.output);
                transcript.closed = frame.format.closes();
                inspect(&frame.format);
            }
            Ok(None) => {
                assert!(end - start < limit, "the decoder waits for more than its limit");
                if end == input.len() {
                    break;
                }
                end = input.len().min(end.saturating_add(next_piece()));
                decoder.shrink();
            }
            Err(fatal) => {
                transcript.output.extend(fatal.last_reply);
                transcript.closed = true;
            }
        }
    }
    transcript
}

/// Its name and framing do not count towards the limit.
fn is_load_chunk(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(b"bf.loadchunk")
}

/// Checks what must hold for any bytes at all: the outcome does not depend on how they arrive,
/// and every format renders every reply. A byte at a time, nothing is coalesced.
pub fn check_any_input(input: &[u8], limit: usize) -> Transcript {
    let replies = every_kind_of_reply();
    let whole = converse(
        input,
        limit,
        || usize::MAX,
        |format| {
            replies.iter().for_each(|reply| format.render(reply, &mut Vec::new()));
        },
    );
    for piece in [1, 2 + input.len() % 97] {
        let in_pieces = converse(input, limit, || piece, |_| ());
        assert_eq!(in_pieces, whole, "pieces of {piece} of {}", input.escape_ascii());
    }
    whole
}

/// Reads any bytes as another node's request and as its reply. What is accepted must be usable, and
/// survive a second trip. Returns whether anything was.
pub fn check_forwarded(input: &[u8]) -> bool {
    let [mut decoder, mut next_decoder] = [(); 2].map(|()| forward::Decoder::default());
    let request = decoder.decode(input).inspect(|(request, consumed)| {
        execute(request, &mut Vec::new());
        let mut bytes = Vec::new();
        forward::encode(request, &mut bytes);
        assert!(*consumed <= input.len());
        assert_eq!(next_decoder.decode(&bytes), Ok((request.clone(), bytes.len())));
    });
    let reply = forward::decode_reply(&mut &input[..]).inspect(|reply| {
        let mut bytes = Vec::new();
        forward::encode_reply(reply, &mut bytes);
        // As text, since a rate may be NaN.
        let again = forward::decode_reply(&mut &bytes[..]).unwrap();
        assert_eq!(format!("{again:?}"), format!("{reply:?}"));
        let commands: [&[u8]; 3] = [
            b"m f a b\nc f a\n",
            b"*2\r\n$4\r\nPTTL\r\n$1\r\nf\r\n",
            b"*2\r\n$7\r\nCF.INFO\r\n$1\r\nf\r\n",
        ];
        for commands in commands {
            converse(commands, 100, || usize::MAX, |format| format.render(reply, &mut Vec::new()));
        }
    });
    request.is_ok() || reply.is_ok()
}

pub fn every_kind_of_reply() -> Vec<Reply> {
    let full = Error::new(ErrorCode::Full, "full");
    vec![
        Reply::Done,
        Reply::Answers(Answers { values: vec![Answer::Yes; 11], refusal: None }),
        Reply::Answers(Answers { values: vec![Answer::Yes, Answer::Refused], refusal: Some(full) }),
        Reply::Number(u64::MAX),
        Reply::Info(info(b"cuckoo")),
        Reply::List(vec![row(b"a b\n")]),
        Reply::Ttl(None),
        Reply::Ttl(Some(TTL)),
        Reply::Fields(vec![("filters".into(), "3".into())]),
        Reply::Text("two\nlines".into()),
        Reply::Error(Error::new(ErrorCode::OutcomeUnknown, "the disk\r\nfailed")),
        // The rest cannot travel in the binary protocol.
        Reply::Page { cursor: 9, names: vec![(*b"a").into()] },
        Reply::Many(vec![Reply::Done]),
        Reply::Answers(Answers { values: vec![Answer::Refused], refusal: None }),
        Reply::Answers(Answers::default()),
    ]
}

const TTL: Ttl = Ttl { remaining: Duration::from_millis(89_400), at_unix_ms: 1_800_000_000_600 };

fn execute(request: &Request, log: &mut Vec<String>) -> Reply {
    match request {
        Request::Nothing => return Reply::Done,
        Request::Keys(request) => return execute_keys(request, log),
        Request::Batch(all) => {
            let mut outcomes = Outcomes::default();
            for (index, request) in all.iter().enumerate() {
                match &execute(request, log) {
                    Reply::Answers(Answers { values, refusal: None }) => {
                        outcomes.push(index, Outcome::Answered(values));
                    }
                    other => outcomes.push(index, Outcome::Other(other)),
                }
            }
            return outcomes.into_reply(all);
        }
        Request::Transaction(all) => {
            return Reply::Many(all.iter().map(|request| execute(request, log)).collect());
        }
        Request::DropExisting { names } | Request::CountExisting { names } => {
            log.extend(names.iter().map(|name| name.escape_ascii().to_string()));
            return Reply::Number(names.len() as u64);
        }
        _ => log.push(format!("{request:?}")),
    }
    match request {
        Request::Info { name: b"missing", .. }
        | Request::Ttl { name: b"missing" }
        | Request::Expire { name: b"missing", .. }
        | Request::Rename { from: b"missing", .. } => no_such_filter(),
        Request::Info { name, .. } => Reply::Info(info(name)),
        Request::Ttl { .. } => Reply::Ttl(Some(TTL)),
        Request::List { .. } => Reply::List(vec![row(b"users"), row(b"a b\n")]),
        Request::Scan(_) => Reply::Page { cursor: 0, names: vec![(*b"users").into()] },
        Request::Stats => {
            Reply::Fields(["filters", "expiring_filters"].map(|it| (it.into(), "2".into())).into())
        }
        Request::Expire { .. } | Request::Persist { .. } | Request::CountFilters => {
            Reply::Number(1)
        }
        _ => Reply::Done,
    }
}

fn execute_keys(request: &KeyRequest, log: &mut Vec<String>) -> Reply {
    let KeyRequest { op, name, keys, if_missing, after_refusal, .. } = request;
    for key in keys.iter() {
        log.push(format!("{op:?} {} [{}] {if_missing:?}", name.escape_ascii(), key.escape_ascii()));
    }
    if *name == b"missing" && *if_missing == IfMissing::Fail {
        return no_such_filter();
    }
    if *op == KeyOp::Count {
        let count = |key: &[u8]| Reply::Number(key.len() as u64 + 1);
        let mut counts = Vec::from_iter(keys.iter().map(count));
        return if counts.len() == 1 { counts.remove(0) } else { Reply::Many(counts) };
    }
    let mut answers = Answers::default();
    for key in keys.iter() {
        if !key.starts_with(b"!") {
            answers.values.push(Answer::from(key.last().is_some_and(|byte| byte % 2 == 1)));
            continue;
        }
        answers.values.push(Answer::Refused);
        answers.refusal = Some(Error::new(ErrorCode::Full, "full"));
        if *after_refusal == AfterRefusal::Stop {
            break;
        }
    }
    Reply::Answers(answers)
}

fn no_such_filter() -> Reply {
    Reply::Error(Error::new(ErrorCode::NoSuchFilter, "no such filter"))
}

fn row(name: &[u8]) -> ListRow {
    ListRow { name: name.to_vec(), prob: 0.001, bytes: 2048, capacity: 1000, size: 3 }
}

fn info(name: &[u8]) -> Box<FilterInfo> {
    Box::new(FilterInfo {
        kind: if name == b"cuckoo" { Kind::Cuckoo } else { Kind::Bloom },
        state: if name == b"damaged" { State::Damaged } else { State::Ready },
        capacity: 1000,
        size: 3,
        prob: 1e-9,
        rate: 2.5e-30,
        fill: 0.25,
        bytes: 2048,
        layers: 1,
        grow: 2,
        loaded: true,
        sync: Some(SyncMode::Disk),
        counters: Counters {
            check_hits: 1,
            check_misses: 2,
            set_hits: 3,
            set_misses: 4,
            page_ins: 5,
            page_outs: 6,
        },
        details: vec![("removed".into(), "8".into())],
    })
}
