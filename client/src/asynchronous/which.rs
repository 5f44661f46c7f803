//! Asking every filter with a prefix about the same keys.

use std::collections::BTreeMap;

use maybed_protocol::MAX_WHICH_KEYS;
use maybed_protocol::binary::LENGTH_BYTES;

use super::batch::MAX_FRAME_BYTES;
use crate::{Client, Error, ErrorCode, Reply, Result, WhichRow};

const COMMAND: &[u8] = b"which-many";
/// A frame's length and opcode, the command, and the length of the prefix.
const HEADER_BYTES: usize = 3 * LENGTH_BYTES + 1 + COMMAND.len();

/// What the filters with a prefix say about some keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Which {
    /// Sorted by name.
    pub rows: Vec<WhichRow>,
    /// Filters came or went between the batch's requests. They have Yes for the keys that
    /// they were not asked about, since a renamed filter may well hold those.
    pub filters_changed: bool,
}

impl Client {
    /// The names that start with `prefix` of the filters that may hold the key, sorted. Loading
    /// filters are among them, and a damaged one makes the call fail.
    pub async fn which(
        &self,
        prefix: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Vec<Vec<u8>>> {
        match self.query([b"which", prefix.as_ref(), key.as_ref()]).await? {
            Reply::Names(names) => Ok(names),
            _ => Err(Error::UnfitReply),
        }
    }

    /// The state, rate and answers of every filter with the prefix, for any number of keys. With
    /// no keys there are no rows.
    pub async fn which_many(
        &self,
        prefix: impl AsRef<[u8]>,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Which> {
        let prefix = prefix.as_ref();
        let frame_bytes = self.limit_bytes().min(MAX_FRAME_BYTES);
        let max_key_bytes = frame_bytes.saturating_sub(HEADER_BYTES + prefix.len());
        let (mut done, mut max_keys) = (0, MAX_WHICH_KEYS);
        let mut merged = MergedReplies::default();
        while done < keys.len() {
            let part = keys_that_fit(&keys[done..keys.len().min(done + max_keys)], max_key_bytes);
            let words: Vec<&[u8]> =
                [COMMAND, prefix].into_iter().chain(part.iter().map(AsRef::as_ref)).collect();
            match self.query(words).await {
                Ok(Reply::Which(rows)) => {
                    merged.add(rows, done, part.len())?;
                    done += part.len();
                }
                Ok(_) => return Err(Error::UnfitReply),
                // The limit is on filters times keys, and only the server knows the first.
                Err(error) if error.code() == Some(ErrorCode::TooLarge) && part.len() > 1 => {
                    max_keys = part.len().div_ceil(4);
                }
                Err(error) => return Err(error),
            }
        }
        let rows = merged.rows.into_values().collect();
        Ok(Which { rows, filters_changed: merged.filters_changed })
    }
}

/// As many of the first keys as fit, and at least one.
fn keys_that_fit<K: AsRef<[u8]>>(keys: &[K], max_key_bytes: usize) -> &[K] {
    let mut bytes = 0;
    let fits = |key: &&K| {
        bytes += LENGTH_BYTES + key.as_ref().len();
        bytes <= max_key_bytes
    };
    &keys[..keys.iter().take_while(fits).count().max(1)]
}

#[derive(Default)]
struct MergedReplies {
    rows: BTreeMap<Vec<u8>, WhichRow>,
    filters_changed: bool,
}

impl MergedReplies {
    fn add(&mut self, parts: Vec<WhichRow>, first: usize, key_count: usize) -> Result<()> {
        let names = parts.iter().map(|part| &part.name);
        self.filters_changed |= first > 0 && !names.eq(self.rows.keys());
        let is_asked = |name| parts.binary_search_by(|part| part.name.cmp(name)).is_ok();
        for (_, row) in self.rows.iter_mut().filter(|(name, _)| !is_asked(*name)) {
            row.extend(first, &vec![true; key_count]);
        }
        let mut answers = Vec::new();
        for part in parts {
            if part.bitmap.len() != key_count.div_ceil(8) {
                return Err(Error::UnfitReply);
            }
            if first == 0 {
                self.rows.insert(part.name.clone(), part);
                continue;
            }
            let new = |name: &Vec<u8>| {
                let mut row = WhichRow::new(name.clone());
                row.extend(0, &vec![true; first]);
                row
            };
            let row = self.rows.entry(part.name.clone()).or_insert_with_key(new);
            answers.clear();
            answers.extend((0..key_count).map(|key| part.is_yes(key)));
            row.note(part.state, part.rate, part.size);
            row.extend(first, &answers);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{MergedReplies, WhichRow};

    #[test]
    fn a_filter_has_yes_for_the_keys_that_it_was_not_asked_about() {
        let mut merged = MergedReplies::default();
        for (first, name) in [(0, "before"), (3, "renamed")] {
            let mut part = WhichRow::new(name.into());
            part.extend(0, &[false; 3]);
            merged.add(vec![part], first, 3).unwrap();
        }
        let bitmaps: Vec<_> = merged.rows.values().map(|row| &row.bitmap[..]).collect();
        assert_eq!(bitmaps, [[0b111_000], [0b000_111]]);
        assert!(merged.filters_changed);
    }
}
