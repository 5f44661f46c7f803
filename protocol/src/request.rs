//! What a caller can ask, whichever protocol it speaks.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize, Serializer};

use crate::{ExpiryConditions, Family, GroupNumber, Keys, Options, ScriptOp};

/// One request. Names and keys borrow from the read buffer.
///
/// Its serialized form is only a part of it: use [`forward`](crate::forward), and heed its rule on
/// the order of variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Request<'a> {
    /// Checks, adds, removes or counts keys.
    Keys(KeyRequest<'a>),
    /// Neighbouring commands, each a `Keys` that is no count. They run in order, but not in
    /// isolation. [`Outcomes`](crate::Outcomes) makes the reply.
    Batch(#[serde(skip)] Vec<Request<'a>>),
    /// Makes a filter. Where the name is taken by a filter outside `family`, the error is
    /// `WrongKind` instead of `Exists`.
    Create { name: &'a [u8], options: Box<Options>, family: Option<Family> },
    /// Drops one filter, which must exist.
    Drop { name: &'a [u8] },
    /// Drops, in one step, those of the filters that exist. Answers how many did.
    DropExisting {
        #[serde(skip)]
        names: Keys<'a>,
    },
    /// Drops every filter.
    DropAll,
    /// Answers how many of the names are filters, counting repeats.
    CountExisting {
        #[serde(skip)]
        names: Keys<'a>,
    },
    /// Answers how many filters there are.
    CountFilters,
    /// Lists the filters whose names start with `prefix`, sorted by name.
    List { prefix: &'a [u8] },
    /// Checks the keys in every filter whose name starts with `prefix`. Answers `Reply::Which`,
    /// or with `names_only` the `Reply::Names` of the filters that may hold the one key.
    Which {
        prefix: &'a [u8],
        #[serde(skip)]
        keys: Keys<'a>,
        names_only: bool,
    },
    /// Lists a page of names.
    Scan(Scan<'a>),
    /// Describes a filter without loading it. Its `details` take longer than all the rest.
    Info { name: &'a [u8], has_details: bool },
    /// Pages a filter out.
    Close { name: &'a [u8] },
    /// Hides a closed filter until it is created again or the server restarts.
    Clear { name: &'a [u8] },
    /// Snapshots one filter, or all of them.
    Flush { name: Option<&'a [u8]> },
    /// Asks for a snapshot of every filter and does not wait for it.
    FlushLater,
    /// Gives a filter another name. A filter that has that name is dropped with `replace`, and is
    /// otherwise an `Exists` error.
    Rename { from: &'a [u8], to: &'a [u8], replace: bool },
    /// Sets when a filter is dropped. Answers 1, or 0 if a condition kept it from doing so.
    Expire { name: &'a [u8], expiry: Expiry, conditions: ExpiryConditions },
    /// Cancels a filter's expiry. Answers 1, or 0 if it had none.
    Persist { name: &'a [u8] },
    /// Answers when a filter is dropped.
    Ttl { name: &'a [u8] },
    /// Ends a filter's loading state, for good or for a time.
    Ready { name: &'a [u8], limit: Option<ReadyLimit> },
    /// Puts a filter back into the loading state.
    Unready { name: &'a [u8] },
    /// Creates `next` in the loading state and gives it every later add to `live`.
    Rebuild { live: &'a [u8], next: &'a [u8], options: Box<Options> },
    /// Replaces the filter that `next` was rebuilt from. Without `force`, `next` must have been
    /// given at least half of its keys.
    Promote { next: &'a [u8], force: bool },
    /// Lets unknown names read as missing again, after a repair that may have lost some.
    AcceptLoss,
    /// Empties a filter and keeps its settings.
    Reset { name: &'a [u8] },
    /// Merges, shrinks, compares, exports or imports.
    FilterOp(FilterOp<'a>),
    /// Answers the server's counters.
    Stats,
    /// Gives a password. The server tells the decoder the outcome with `Decoder::finish_auth`.
    Auth { user: Option<&'a [u8]>, password: Secret<'a> },
    /// Runs the requests in isolation and logs them as one. Answers `Reply::Many`.
    Transaction(#[serde(skip)] Vec<Request<'a>>),
    /// Has no effect and answers `Reply::Done`; its format holds the reply that the caller sees.
    /// `ping`, `help` and `HELLO` are such requests.
    Nothing,
    /// Lists or changes the members of the server's group.
    Nodes(NodesOp<'a>),
    /// Allows mirrors of a filter and sets the length of their leases, or with `None` ends them.
    SetLease { name: &'a [u8], lease_ms: Option<u16> },
    /// A call of a mirror of the filter.
    Mirror { name: &'a [u8], op: MirrorOp },
    /// Lists the groups of the server's cluster, or moves slots between them.
    Shards(ShardsOp<'a>),
    /// Answers `Reply::Topology`. With `will_route`, the caller routes by slot from then on.
    Topology { will_route: bool },
    /// Runs, keeps or forgets scripts.
    Script(#[serde(borrow)] ScriptOp<'a>),
    /// Sets a change feed's position, if the filter has a tag and is at `from`.
    SetPosition { name: &'a [u8], from: u64, to: u64 },
}

/// An operation on a cluster's groups. Each may be asked for again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum ShardsOp<'a> {
    /// Asks every group, and answers `Reply::Text` with a line of `name=value` words for each.
    List,
    /// Answers each group's number, nodes, slots and id, as far as this node knows them.
    Map,
    /// Answers a line with the number of moves that even out the groups, or that empty the one to
    /// be `drained`, and then a line for each.
    Plan { drained: Option<GroupNumber> },
    /// Begins a move unless it is under way, and answers the fields `moving` and `sent_bytes`.
    /// `slots` parses as [`Slots`](crate::Slots).
    Move { from: GroupNumber, to: GroupNumber, slots: &'a str },
    /// Takes a group that owns no slot out of the cluster.
    Leave { group: GroupNumber },
    /// The status page's search, which only nodes send each other.
    Search { query: &'a str },
}

/// An operation on a group's members. Each address parses as a [`HostPort`](crate::HostPort), whose
/// text is the form to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum NodesOp<'a> {
    /// Answers `Reply::Text` with a line of `name=value` words for each member. Every line ends in
    /// a line feed, so that the text protocol sends a block for a lone member too.
    List,
    /// Makes the node at `address` a member.
    Add { address: &'a str },
    /// Ends a node's membership.
    Remove { address: &'a str },
    /// Hands leadership to the member at `address`, or to any other that is up to date.
    Transfer { address: Option<&'a str> },
}

/// How long a filter stays ready unless that is renewed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadyLimit {
    /// The length of that time.
    pub for_ms: u64,
    /// When it begins on the server's clock, if before the request's arrival.
    pub since_ms: Option<u64>,
    /// The tag that the filter must have.
    pub tag: Option<NonZeroU64>,
}

/// What a mirror asks of the leader. docs/binary-protocol.md describes the exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum MirrorOp {
    /// Fixes a snapshot of a filter of up to `max_bytes`, which may have a `secret` seed or not.
    /// Answers the fields `mirror`, `sequence` and `bytes`.
    Open { max_bytes: u64, secret: bool },
    /// Answers the piece of that snapshot that starts at `offset`.
    Read { mirror: u64, offset: u64 },
    /// Says that the changes up to `applied` are applied, and waits for an update. `checks` is
    /// how many keys the mirror has answered for.
    Poll { mirror: u64, applied: u64, checks: u64 },
    /// Says that the mirror answers no more.
    Close { mirror: u64, checks: u64 },
}

/// Bytes that debug output does not show.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret<'a>(pub &'a [u8]);

impl std::fmt::Debug for Secret<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Work on keys of one filter: one command, or a run of neighbouring commands that differ only
/// in their key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRequest<'a> {
    /// What to do with each key.
    pub op: KeyOp,
    /// The filter.
    pub name: &'a [u8],
    /// The keys.
    #[serde(skip)]
    pub keys: Keys<'a>,
    /// What to do if the filter does not exist.
    pub if_missing: IfMissing,
    /// What becomes of the keys after one that is refused.
    pub after_refusal: AfterRefusal,
    /// The kinds of filter that the request is meant for; others give `WrongKind`.
    pub family: Option<Family>,
}

/// An operation on entire filters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum FilterOp<'a> {
    /// Makes `destination` the union of itself, if it exists, and the sources.
    Merge {
        destination: &'a [u8],
        #[serde(skip)]
        sources: Keys<'a>,
        prob: Option<f64>,
    },
    /// Folds a Bloom filter as far as its prob, or the given one, allows.
    Shrink { name: &'a [u8], prob: Option<f64> },
    /// Answers estimates of two filters' sizes and overlap.
    Compare { a: &'a [u8], b: &'a [u8] },
    /// Fixes a copy of a filter's file, and answers the fields `transfer` and `bytes`.
    Export { name: &'a [u8] },
    /// Answers the piece of an export that starts at `offset`.
    ExportRead { transfer: u64, offset: u64 },
    /// Announces a filter's file, and answers the field `transfer`.
    Import { name: &'a [u8], size_bytes: u64, replace: bool, force: bool, options: Box<Options> },
    /// Sends the next piece of an import. The last one puts the filter in place.
    ImportWrite {
        transfer: u64,
        offset: u64,
        #[serde(serialize_with = "as_block")]
        piece: &'a [u8],
    },
    /// `SCANDUMP`. Answers `Reply::Many`, of the next iterator and a chunk.
    DumpRead { name: &'a [u8], iterator: u64, family: Family },
    /// `LOADCHUNK`. The last chunk puts the filter in place.
    DumpWrite {
        name: &'a [u8],
        iterator: u64,
        #[serde(serialize_with = "as_block")]
        chunk: &'a [u8],
        family: Family,
    },
    /// `BF.DEBUG`. Answers a line with the filter's size, and one for each layer.
    Layers { name: &'a [u8] },
    /// Copies a filter with its expiry. A filter that has the new name is dropped with `replace`,
    /// and is otherwise an `Exists` error.
    Copy { from: &'a [u8], to: &'a [u8], replace: bool },
}

/// What to do with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyOp {
    /// Yes if it may be present.
    Check,
    /// Adds it. Yes if it was new.
    Add,
    /// Adds it unless it seems present. Yes if it was new.
    AddNew,
    /// Removes one copy. Yes if it did.
    Remove,
    /// At most how many copies are held: a `Reply::Number`, or for several keys a `Reply::Many` of them.
    Count,
}

/// What a key request does about a filter that does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum IfMissing {
    /// Fails with `NoSuchFilter`.
    Fail,
    /// Answers as an empty filter would.
    AnswerNo,
    /// Creates it with Redis's defaults for the family.
    CreateDefault(Family),
    /// Creates it with these options.
    Create(Box<Options>),
}

/// What becomes of the keys after one that is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AfterRefusal {
    /// They are not tried, and the answers end with the refusal.
    Stop,
    /// They are tried, and every key gets an answer.
    Continue,
}

/// One step of an iteration over the filters' names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan<'a> {
    /// 0 to begin, or the cursor of the page before.
    pub cursor: u64,
    /// About how many filters to look at.
    pub count: u64,
    /// A glob that names must match.
    #[serde(borrow)]
    pub pattern: Option<&'a [u8]>,
    /// The family that filters must belong to.
    pub family: Option<Family>,
}

/// When a filter is to be dropped. A time that has passed drops it at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expiry {
    /// This many milliseconds from now.
    InMs(i64),
    /// At this many milliseconds since the Unix epoch.
    AtMs(i64),
}

/// Lets a file's piece be copied at once, where a slice would be written byte by byte.
fn as_block<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
