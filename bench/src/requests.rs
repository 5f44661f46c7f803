//! Commands encoded before the clock starts, with what their answers must be.
//!
//! Keys are numbered. They are loaded in order, in blocks of [`BATCH_KEYS`] that go to the
//! filters round-robin, so a key's number tells which filter holds it.

use std::ops::Range;

use crate::protocol::{Operation, Target, resp};
use crate::workload::{BATCH_KEYS, DatasetSize, SendPattern, Shape};

/// Keys from this number up are never added.
const FIRST_ABSENT: u64 = 1 << 43;
const NUMBER_DIGITS: usize = 11;

/// Commands of equal length.
pub struct Requests {
    pub bytes: Vec<u8>,
    pub command_count: usize,
    pub keys_per_command: usize,
    pub shape: Shape,
    /// For each checked key, whether it was added. Empty if any answer will do.
    pub added: Vec<bool>,
}

impl Requests {
    pub fn command_bytes(&self) -> usize {
        self.bytes.len() / self.command_count
    }
}

/// Generates the requests for one server's filters.
pub struct RequestGenerator<'a> {
    pub target: &'a Target,
    pub names: &'a [String],
    pub size: DatasetSize,
}

impl RequestGenerator<'_> {
    /// Adds the keys with the given numbers, changing filter at every command.
    pub fn adds(&self, numbers: Range<u64>, pattern: SendPattern) -> Requests {
        let mut requests = self.no_requests(pattern);
        let step = if pattern.shape.is_pair() { 1 } else { pattern.keys_per_command };
        let mut keys = self.blank_keys(step);
        for first in numbers.step_by(step) {
            for (key, number) in keys.chunks_exact_mut(self.size.key_bytes).zip(first..) {
                write_number(number, key);
            }
            self.push(
                &mut requests,
                Operation::Add,
                first / step as u64 % self.size.filters,
                &keys,
            );
        }
        requests
    }

    /// Checks about `key_count` keys, changing filter at every command. Half of them, at random,
    /// are keys that were loaded, and the others never were.
    pub fn checks(&self, key_count: u64, pattern: SendPattern, seed: u64) -> Requests {
        let (mut random, keys_per_command) =
            (fastrand::Rng::with_seed(seed), pattern.keys_per_command);
        let mut requests = self.no_requests(pattern);
        let mut keys = self.blank_keys(keys_per_command);
        let DatasetSize { filters, key_bytes, .. } = self.size;
        for command in 0..key_count.div_ceil(keys_per_command as u64) {
            let filter = command % filters;
            for key in keys.chunks_exact_mut(key_bytes) {
                requests.added.push(self.draw_key(filter, &mut random, key));
            }
            self.push(&mut requests, Operation::Check, filter, &keys);
        }
        if self.target.option("kind") == Some("recent") {
            requests.added.clear();
        }
        requests
    }

    /// Keys for the first filter as [`Self::checks`] draws them, end to end, and whether each was added.
    pub fn keys_to_check(&self, count: u64, seed: u64) -> (Vec<u8>, Vec<bool>) {
        let (mut random, mut keys) =
            (fastrand::Rng::with_seed(seed), self.blank_keys(count as usize));
        let added = keys
            .chunks_exact_mut(self.size.key_bytes)
            .map(|key| self.draw_key(0, &mut random, key));
        let added = added.collect();
        (keys, added)
    }

    pub fn key(&self, number: u64) -> Vec<u8> {
        let mut key = self.blank_keys(1);
        write_number(number, &mut key);
        key
    }

    /// A batch of loaded keys, and the filter that holds each.
    pub fn batch_from_all_filters(&self, random: &mut fastrand::Rng) -> (Vec<Vec<u8>>, Vec<usize>) {
        let draw = |_| {
            let number = random.u64(..self.size.loaded_keys);
            (self.key(number), (number / BATCH_KEYS % self.size.filters) as usize)
        };
        (0..BATCH_KEYS).map(draw).unzip()
    }

    /// Returns whether the key is one that was loaded.
    fn draw_key(&self, filter: u64, random: &mut fastrand::Rng, key: &mut [u8]) -> bool {
        let (DatasetSize { filters, loaded_keys, .. }, added) = (self.size, random.bool());
        let block = random.u64(..loaded_keys / BATCH_KEYS / filters) * filters + filter;
        let number = block * BATCH_KEYS + random.u64(..BATCH_KEYS);
        write_number(if added { number } else { FIRST_ABSENT + number }, key);
        added
    }

    fn no_requests(&self, SendPattern { keys_per_command, shape, .. }: SendPattern) -> Requests {
        Requests { bytes: Vec::new(), command_count: 0, keys_per_command, shape, added: Vec::new() }
    }

    fn blank_keys(&self, count: usize) -> Vec<u8> {
        let key: Vec<u8> = b"key:".iter().copied().cycle().take(self.size.key_bytes).collect();
        key.repeat(count)
    }

    fn push(&self, requests: &mut Requests, operation: Operation, filter: u64, keys: &[u8]) {
        let (name, key_bytes) = (&self.names[filter as usize], self.size.key_bytes);
        let write = |operation, name: &str, keys: &[u8], out: &mut _| {
            let keys = keys.chunks_exact(key_bytes);
            self.target.protocol.write_keys(self.target, operation, name, keys, out);
        };
        let out = &mut requests.bytes;
        match requests.shape {
            Shape::Plain => write(operation, name, keys, out),
            Shape::CheckThenAdd => {
                write(Operation::Check, name, keys, out);
                write(operation, name, keys, out);
            }
            Shape::AddThenExpire => {
                write(operation, name, keys, out);
                resp::write_words(&["EXPIRE", name, "86400"], out);
            }
            Shape::CreateThenDrop => {
                let name = &format!("{name}{}", keys.escape_ascii());
                write(operation, name, keys, out);
                resp::write_words(&["DEL", name], out);
            }
            Shape::Transaction => {
                resp::write_words(&["MULTI"], out);
                keys.chunks_exact(key_bytes).for_each(|key| write(operation, name, key, out));
                resp::write_words(&["EXEC"], out);
            }
        }
        requests.command_count += 1;
    }
}

fn write_number(number: u64, key: &mut [u8]) {
    for (place, digit) in key.iter_mut().rev().take(NUMBER_DIGITS).enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * place)) as usize & 15];
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::workload::{BATCH, SINGLE};

    fn filters_and_keys(requests: &Requests) -> Vec<(&str, &str)> {
        let commands = str::from_utf8(&requests.bytes).unwrap().lines();
        let pairs = commands.flat_map(|command| {
            let (name, keys) = command[2..].split_once(' ').unwrap();
            keys.split(' ').map(move |key| (name, key))
        });
        pairs.collect()
    }

    #[test]
    fn half_of_the_checks_are_of_added_keys_from_all_over_the_right_filter() {
        let target = "text://unused".parse().unwrap();
        let size = DatasetSize {
            filters: 3,
            capacity: 2000,
            prob: 0.01,
            loaded_keys: 6000,
            key_bytes: 15,
        };
        let generator =
            RequestGenerator { target: &target, names: &["a", "b", "c"].map(String::from), size };
        let (adds, checks) = (generator.adds(0..6000, BATCH), generator.checks(60_000, SINGLE, 0));

        let added: HashSet<_> = filters_and_keys(&adds).into_iter().collect();
        assert_eq!(added.len(), 6000);
        let checked = filters_and_keys(&checks);
        assert!(checked.iter().all(|(_, key)| key.len() == 15));
        assert!(checked.iter().map(|pair| added.contains(pair)).eq(checks.added.iter().copied()));

        let hits: Vec<_> = checked.iter().filter(|pair| added.contains(pair)).collect();
        assert!((29_000..31_000).contains(&hits.len()));
        assert!(HashSet::<_>::from_iter(hits).len() > 5900);
    }
}
