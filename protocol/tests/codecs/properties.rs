//! Seeded properties that hold in all three protocols.

use bytes::BytesMut;
use fastrand::Rng;
use maybed_protocol::binary::{CommandCall, GREETING, KeyCall};
use maybed_protocol::{
    Decoder, Error, ErrorCode, Frame, KeyOp, MAX_COALESCED_COMMANDS, Reply, Request,
};

use crate::harness::{check_any_input, converse, every_kind_of_reply};
use crate::{binary, resp};

const LIMIT: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Text,
    Binary,
    Resp,
}

const PROTOCOLS: [Protocol; 3] = [Protocol::Text, Protocol::Binary, Protocol::Resp];

impl Protocol {
    fn greeting(self) -> Vec<u8> {
        if self == Self::Binary { GREETING.to_vec() } else { Vec::new() }
    }

    fn check(self, name: &str, keys: &[Vec<u8>]) -> Vec<u8> {
        self.key_command(KeyOp::Check, name, keys)
    }

    /// A check or an add.
    fn key_command(self, op: KeyOp, name: &str, keys: &[Vec<u8>]) -> Vec<u8> {
        let words = |one: &str, many: &str| {
            let command = if keys.len() == 1 { one } else { many };
            [&[command.into(), name.into()], keys].concat()
        };
        match self {
            Self::Text if op == KeyOp::Add => self.command(&words("set", "b")),
            Self::Resp if op == KeyOp::Add => resp::encode(&words("bf.add", "BF.MADD")),
            Self::Text => self.command(&words("c", "m")),
            Self::Resp => resp::encode(&words("BF.EXISTS", "BF.MEXISTS")),
            Self::Binary => {
                let mut out = BytesMut::new();
                KeyCall { op, name: name.as_bytes(), keys }.write(LIMIT, &mut out).unwrap();
                out.to_vec()
            }
        }
    }

    /// A command of the common grammar.
    fn command(self, words: &[Vec<u8>]) -> Vec<u8> {
        match self {
            Self::Text => [words.join(&b' '), vec![b'\n']].concat(),
            Self::Resp => resp::encode(&[&[b"MAYBED".to_vec()], words].concat()),
            Self::Binary => {
                let mut out = BytesMut::new();
                CommandCall(words).write(LIMIT, &mut out).unwrap();
                out.to_vec()
            }
        }
    }

    fn random_key(self, random: &mut Rng) -> Vec<u8> {
        let longest = [3, 20, 150][random.usize(..3)];
        let mut key: Vec<_> = (0..random.usize(..longest)).map(|_| random.u8(..)).collect();
        if self == Self::Text {
            key.retain(|byte| !b" \r\n".contains(byte));
            key.push(random.u8(b'a'..=b'z'));
        }
        key
    }

    /// Checks and adds that often share a filter with the one before, and the keys that they carry.
    fn random_key_commands(self, random: &mut Rng) -> (Vec<u8>, Vec<String>) {
        let (mut input, mut expected) = (self.greeting(), Vec::new());
        for _ in 0..12 {
            let op = [KeyOp::Check, KeyOp::Check, KeyOp::Add][random.usize(..3)];
            let name = ["f", "f", "f", "ff", "missing"][random.usize(..5)];
            let count = [1, 1, 1, 1, 2, 9][random.usize(..6)];
            let keys: Vec<_> = (0..count).map(|_| self.random_key(random)).collect();
            input.extend(self.key_command(op, name, &keys));
            let if_missing = match (self, op) {
                (Self::Resp, KeyOp::Check) => "AnswerNo",
                (Self::Resp, _) => "CreateDefault(Bloom)",
                _ => "Fail",
            };
            let entry =
                |key: &Vec<u8>| format!("{op:?} {name} [{}] {if_missing}", key.escape_ascii());
            expected.extend(keys.iter().map(entry));
        }
        (input, expected)
    }
}

fn words(line: &str) -> Vec<Vec<u8>> {
    line.split(' ').map(Vec::from).collect()
}

#[test]
fn keys_arrive_as_sent_whether_coalesced_or_not() {
    for (protocol, seed) in PROTOCOLS.into_iter().flat_map(|p| (0..100).map(move |seed| (p, seed)))
    {
        let (input, expected) = protocol.random_key_commands(&mut Rng::with_seed(seed));
        assert_eq!(check_any_input(&input, LIMIT).requests, expected, "{protocol:?}, seed {seed}");
    }
}

#[test]
fn commands_in_a_transaction_arrive_as_sent_however_they_are_queued() {
    for seed in 0..100 {
        let (commands, expected) = Protocol::Resp.random_key_commands(&mut Rng::with_seed(seed));
        let input =
            [resp::encode(&words("MULTI")), commands, resp::encode(&words("EXEC"))].concat();
        assert_eq!(check_any_input(&input, LIMIT).requests, expected, "seed {seed}");
        // At this limit the transaction is refused, at the same command each time.
        let output = check_any_input(&input, input.len() / 2).output;
        assert!(
            output.ends_with(b"previous errors.\r\n") || output.ends_with(b"bytes\r\n"),
            "seed {seed}"
        );
    }
}

#[test]
fn mixed_key_commands_are_one_batch_unless_that_is_turned_off() {
    for protocol in PROTOCOLS {
        let commands =
            [(KeyOp::Check, "f", "a"), (KeyOp::Add, "f", "a"), (KeyOp::Check, "g", "a b")]
                .map(|(op, name, keys)| protocol.key_command(op, name, &words(keys)));
        let (mut decoder, input) = (Decoder::new(1, LIMIT), commands.concat());
        decoder.decode(&protocol.greeting()).unwrap();
        let Frame { request, consumed, format } = decoder.decode(&input).unwrap().unwrap();
        assert!(matches!(request, Request::Batch(all) if all.len() == 3), "{protocol:?}");
        assert_eq!((consumed, format.commands()), (input.len(), 3));

        let unknown = Reply::Error(Error::new(ErrorCode::OutcomeUnknown, "?"));
        let [mut whole, mut small] = [Vec::new(), Vec::new()];
        format.render(&unknown, &mut whole);
        format.for_errors().render(&unknown, &mut small);
        assert_eq!(whole.iter().filter(|byte| **byte == b'?').count(), 3);
        assert_eq!(whole, small);

        decoder.allow_batches(false);
        assert_eq!(decoder.decode(&input).unwrap().unwrap().consumed, commands[0].len());
    }
}

#[test]
fn keys_of_one_length_arrive_as_sent_whatever_interrupts_them() {
    for (protocol, seed) in PROTOCOLS.into_iter().flat_map(|p| (0..150).map(move |seed| (p, seed)))
    {
        let mut random = Rng::with_seed(seed);
        let length = [1, 2, 3, 4, 9, 10, 15, 99, 100, 1000][random.usize(..10)];
        let mut keys = vec![vec![b'k'; length]; random.usize(8..40)];
        keys.iter_mut().for_each(|key| key[length - 1] = random.u8(b'a'..=b'z'));
        for _ in 0..random.usize(..3) {
            keys.insert(random.usize(..=keys.len()), protocol.random_key(&mut random));
        }
        let input = [protocol.greeting(), protocol.check("f", &keys).repeat(2)].concat();
        let requests = check_any_input(&input, LIMIT).requests;
        assert_eq!(requests.len(), 2 * keys.len(), "{protocol:?}, seed {seed}");
        for (request, key) in requests.iter().zip(keys.iter().cycle()) {
            let sent = format!("Check f [{}] ", key.escape_ascii());
            assert!(request.starts_with(&sent), "{protocol:?}, seed {seed}: {request}");
        }
    }
}

#[test]
fn no_damaged_byte_among_keys_of_one_length_is_passed_over() {
    for protocol in [Protocol::Binary, Protocol::Resp] {
        let check = protocol.check("f", &vec![b"0123456789".to_vec(); 12]);
        let input = [protocol.greeting(), check].concat();
        let whole = check_any_input(&input, LIMIT);
        for at in input.len() - 150..input.len() {
            let mut damaged = input.clone();
            damaged[at] ^= 1;
            assert_ne!(check_any_input(&damaged, LIMIT), whole, "{protocol:?}, byte {at}");
        }
    }
}

#[test]
fn input_may_be_split_at_any_byte() {
    for protocol in PROTOCOLS {
        let (mut input, _) = protocol.random_key_commands(&mut Rng::with_seed(1));
        input.extend(protocol.command(&words("create f capacity=10")));
        let whole = check_any_input(&input, LIMIT);
        for split in 1..input.len() {
            let mut pieces = [split].into_iter();
            let halves = converse(&input, LIMIT, || pieces.next().unwrap_or(usize::MAX), |_| ());
            assert_eq!(halves, whole, "{protocol:?} split at {split}");
        }
    }
}

#[test]
fn damaged_input_is_read_alike_however_it_arrives() {
    for (protocol, seed) in PROTOCOLS.into_iter().flat_map(|p| (0..400).map(move |seed| (p, seed)))
    {
        let mut random = Rng::with_seed(seed);
        let (mut input, _) = protocol.random_key_commands(&mut random);
        for _ in 0..random.usize(1..8) {
            let at = random.usize(1..input.len());
            match random.u8(..3) {
                0 => input[at] = random.u8(..),
                1 => input.insert(at, *random.choice(b" \r\n$*09\0").unwrap()),
                _ => drop(input.remove(at)),
            }
        }
        let output = check_any_input(&input, [1, 5, 100, LIMIT][random.usize(..4)]).output;
        if protocol == Protocol::Binary {
            assert!(binary::read_replies(&output).is_ok(), "seed {seed}");
        }
    }
}

#[test]
fn every_command_makes_the_same_request_in_every_protocol() {
    let lines = "check f 1,set f 1,unset f 1,multi f 1 2,bulk f 1 2,bulkunset f 1 2,list,list f,\
        create f KIND=Window window=1h,info f,drop f,close f,clear f,flush,flush f,reset f,\
        rename f g,expire f 90,persist f,ttl f,ready f,rebuild f g prob=0.5,promote g,stats";
    for line in lines.split(',') {
        let [text, binary, resp] = PROTOCOLS.map(|protocol| {
            let input = [protocol.greeting(), protocol.command(&words(line))].concat();
            check_any_input(&input, LIMIT).requests
        });
        assert!(!text.is_empty() && text == binary && text == resp, "{line}");
    }
}

#[test]
fn a_run_is_one_request_whose_every_command_is_answered_whatever_the_reply() {
    for protocol in PROTOCOLS {
        let one = protocol.check("f", &words("key"));
        let input = one.repeat(MAX_COALESCED_COMMANDS + 1);
        let mut decoder = Decoder::new(1, LIMIT);
        let mut greeting = Vec::new();
        if let Some(frame) = decoder.decode(&protocol.greeting()).unwrap() {
            frame.format.render(&Reply::Error(Error::new(ErrorCode::Storage, "")), &mut greeting);
        }
        let frame = decoder.decode(&input).unwrap().unwrap();
        assert_eq!(frame.consumed, one.len() * MAX_COALESCED_COMMANDS);
        assert!(
            matches!(frame.request, Request::Keys(run) if run.keys.len() == MAX_COALESCED_COMMANDS)
        );
        for reply in every_kind_of_reply() {
            let mut output = greeting.clone();
            frame.format.render(&reply, &mut output);
            let are_errors: Vec<_> = if protocol == Protocol::Binary {
                let replies = binary::read_replies(&output).unwrap();
                replies.iter().map(|reply| matches!(reply, Reply::Error(_))).collect()
            } else {
                let is_error =
                    |line: &str| line.starts_with('-') || line.starts_with("Client Error: ");
                str::from_utf8(&output).unwrap().lines().map(is_error).collect()
            };
            assert_eq!(are_errors, [true; MAX_COALESCED_COMMANDS], "{protocol:?}, {reply:?}");
        }
    }
}

#[test]
fn a_large_request_is_split_as_it_arrives_and_its_memory_is_given_back() {
    for protocol in PROTOCOLS {
        let input = protocol.check("f", &vec![b"key".to_vec(); 50_000]);
        let mut decoder = Decoder::new(1, LIMIT);
        decoder.decode(&protocol.greeting()).unwrap();
        assert!(decoder.decode(&input[..input.len() / 2]).unwrap().is_none());
        assert!(decoder.held_bytes() > 24_000 * 8, "{protocol:?}");
        assert_eq!(decoder.decode(&input).unwrap().unwrap().consumed, input.len());
        decoder.shrink();
        assert_eq!(decoder.held_bytes(), 0);
    }
    assert!(size_of::<Decoder>() <= 176);
}
