//! What a reply must wait for: a position in the journal, and the mirrors of some names.

/// A hash of a name. Names that share one only wait for each other's mirrors.
pub(crate) type NameHash = u64;
/// This bit is set in every such hash.
const ONE_NAME: u64 = 1;

/// What a reply must wait for. [`Namespace::wait`](crate::Namespace::wait) waits for all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// Everything before this position survives a kill.
    pub written: u64,
    /// Everything before this position survives a power cut too.
    pub committed: u64,
    /// What mirrors must have applied. The journal knows nothing of this part.
    pub mirrors: MirrorTicket,
}

/// The mirrors of some names must have applied the changes so far, or their leases must have run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MirrorTicket {
    /// One name's hash, or else a Bloom filter of several, without `ONE_NAME`. So a ticket stays
    /// small, and seldom waits for another name's mirrors.
    names: u64,
    /// The number of the last change. With 0, there is nothing to wait for.
    pub(crate) sequence: u64,
}

impl Ticket {
    /// The ticket for everything before `position` to be committed.
    pub fn committed(position: u64) -> Self {
        Self::new(position, position)
    }

    pub(crate) fn new(written: u64, committed: u64) -> Self {
        Self { written, committed, mirrors: MirrorTicket::default() }
    }

    /// Makes it ask for all that `other` asks for too.
    pub fn merge(&mut self, other: Self) {
        self.written = self.written.max(other.written);
        self.committed = self.committed.max(other.committed);
        self.mirrors.merge(other.mirrors);
    }

    /// Whether it asks the journal for all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        other.written <= self.written && other.committed <= self.committed
    }
}

impl MirrorTicket {
    pub(crate) fn new(name: &[u8], sequence: u64) -> Self {
        Self { names: name_hash(name), sequence }
    }

    pub(crate) fn for_every_name(sequence: u64) -> Self {
        Self { names: !ONE_NAME, sequence }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        if self.sequence == 0 {
            *self = other;
        } else if other.sequence != 0 {
            if self.names != other.names {
                self.names = as_set(self.names) | as_set(other.names);
            }
            self.sequence = self.sequence.max(other.sequence);
        }
    }

    /// Its name, unless it has several.
    pub(crate) fn only_name(self) -> Option<NameHash> {
        Some(self.names).filter(|names| names & ONE_NAME != 0)
    }

    pub(crate) fn may_have(self, name: NameHash) -> bool {
        self.only_name().map_or(as_set(name) & !self.names == 0, |only| only == name)
    }
}

/// The names of a ticket as a Bloom filter, in which each has two bits.
fn as_set(names: u64) -> u64 {
    let bit = |hash: u64| 2 << (hash % 63);
    if names & ONE_NAME == 0 { names } else { bit(names >> 1) | bit(names >> 32) }
}

pub(crate) fn name_hash(name: &[u8]) -> NameHash {
    ONE_NAME | xxhash_rust::xxh3::xxh3_64(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_for_eight_names_has_them_all_and_few_others() {
        let (name, mut ticket) = (u32::to_le_bytes, MirrorTicket::default());
        (0..8).for_each(|number| ticket.merge(MirrorTicket::new(&name(number), 1)));
        let has = |number: &u32| ticket.may_have(name_hash(&name(*number)));
        assert_eq!((0..8).filter(has).count(), 8);
        assert!((8..1000).filter(has).count() < 100);
    }
}
