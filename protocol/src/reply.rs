//! What the server can answer, whichever protocol carries it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Counters, Error, Kind, State, SyncMode, Topology, WhichRow};

/// The outcome of one request.
///
/// Its serialized form is only a part of it: use [`forward`](crate::forward), and heed its rule on
/// the order of variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// It worked, and there is nothing to tell.
    Done,
    /// An answer for each key.
    Answers(Answers),
    /// A piece of a file.
    Bytes(Vec<u8>),
    /// A count.
    Number(u64),
    /// A filter's description.
    Info(Box<FilterInfo>),
    /// Filters, sorted by name.
    List(Vec<ListRow>),
    /// Names of filters, sorted.
    Names(Vec<Vec<u8>>),
    /// Filters and their answers for the same keys, sorted by name.
    Which(Vec<WhichRow>),
    /// A page of a scan.
    Page {
        /// Where the next page begins, or 0 after the last.
        cursor: u64,
        /// The names on this page.
        names: Vec<Arc<[u8]>>,
    },
    /// When a filter expires, if it does.
    Ttl(Option<Ttl>),
    /// Named values. Neither part holds a space.
    Fields(Vec<(String, String)>),
    /// Words for people, such as those of `help`: one line, or several joined by line feeds.
    Text(String),
    /// The replies of a transaction's requests.
    Many(#[serde(skip)] Vec<Reply>),
    /// It failed.
    Error(Error),
    /// Which nodes serve which slots.
    Topology(Topology),
}

/// What became of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Answer {
    /// Absent, not new, or not removed.
    No,
    /// Perhaps present, new, or removed.
    Yes,
    /// Not done, for the cause in [`Answers::refusal`].
    Refused,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

/// The answers to a key request, in the order of its keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    /// One for each key, unless the request stopped at a refused one.
    #[serde(serialize_with = "write_block", deserialize_with = "read_block")]
    pub values: Vec<Answer>,
    /// Present exactly when some key was refused.
    pub refusal: Option<Error>,
}

/// Lets answers be copied at once, where a list would be written one by one.
fn write_block<S: Serializer>(answers: &[Answer], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&answers.iter().map(|answer| *answer as u8).collect::<Vec<_>>())
}

fn read_block<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Answer>, D::Error> {
    let bytes = <&[u8]>::deserialize(deserializer)?;
    if bytes.iter().fold(0, |most, byte| most.max(*byte)) > Answer::Refused as u8 {
        return Err(serde::de::Error::custom("an answer makes no sense"));
    }
    let answer = |byte: &u8| match byte {
        0 => Answer::No,
        1 => Answer::Yes,
        _ => Answer::Refused,
    };
    Ok(bytes.iter().map(answer).collect())
}

/// When a filter expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ttl {
    /// How long is left.
    pub remaining: Duration,
    /// The moment, in milliseconds since the Unix epoch.
    pub at_unix_ms: u64,
}

/// One line of `list`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListRow {
    /// The filter's name.
    pub name: Vec<u8>,
    /// The ceiling on its false-positive rate.
    pub prob: f64,
    /// The size of its bits.
    pub bytes: u64,
    /// How many keys it holds before this is next raised.
    pub capacity: u64,
    /// How many keys it holds.
    pub size: u64,
}

/// A filter's description.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilterInfo {
    /// Its kind.
    pub kind: Kind,
    /// Whether its answers can be trusted.
    pub state: State,
    /// How many keys it holds before this is next raised.
    pub capacity: u64,
    /// How many keys it holds.
    pub size: u64,
    /// The ceiling on its false-positive rate.
    pub prob: f64,
    /// The present estimate of that rate.
    pub rate: f64,
    /// The share of its bits or slots in use.
    pub fill: f64,
    /// The size of its bits.
    pub bytes: u64,
    /// How many layers it has.
    pub layers: u32,
    /// How many times larger each step of its capacity is, or 0 for a fixed filter.
    pub grow: u16,
    /// Whether it is in memory now.
    pub loaded: bool,
    /// When its writes are acknowledged, or `None` if its keys are never saved.
    pub sync: Option<SyncMode>,
    /// Its traffic.
    pub counters: Counters,
    /// Further values that only some filters have, such as `window`, `removed`, `buckets`,
    /// `bucket_size` and `max_iterations`. Neither part holds a space.
    pub details: Vec<(String, String)>,
}
