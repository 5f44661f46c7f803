//! The feeds, by name and by mirror, and the leases that an earlier leader may have granted.

use std::collections::BTreeMap;
use std::hash::RandomState;

use super::MirrorId;
use super::feed::Feed;
use crate::record::FilterId;
use crate::ticket::{MirrorTicket, NameHash, name_hash};

#[derive(Default)]
pub struct Table {
    /// Each feed is known by its name and its first mirror.
    pub feeds: BTreeMap<(NameHash, MirrorId), Feed>,
    pub feed_of: BTreeMap<MirrorId, (NameHash, MirrorId)>,
    /// When the leases end that an earlier leader may have granted, on a name or on any.
    pub inherited: BTreeMap<Option<NameHash>, u64>,
    /// At least the size of the feeds' changes. It is counted anew when it passes the limit.
    pub kept_bytes: usize,
    pub ids: RandomState,
    pub id_count: u64,
}

impl Table {
    pub fn feed_mut(&mut self, id: MirrorId) -> Option<&mut Feed> {
        self.feeds.get_mut(self.feed_of.get(&id)?)
    }

    pub fn feeds_of(&self, name: Option<NameHash>) -> impl Iterator<Item = (NameHash, &Feed)> {
        let (first, last) = (name.unwrap_or(NameHash::MIN), name.unwrap_or(NameHash::MAX));
        self.feeds.range((first, 0)..=(last, MirrorId::MAX)).map(|(key, feed)| (key.0, feed))
    }

    pub fn open_feed(
        &mut self,
        name: &[u8],
        filter: FilterId,
    ) -> Option<(&(NameHash, MirrorId), &mut Feed)> {
        let name = name_hash(name);
        let mut feeds = self.feeds.range_mut((name, 0)..=(name, MirrorId::MAX));
        feeds.find(|(_, feed)| feed.filter == filter && feed.terms.is_some())
    }

    pub fn wait_end_ms(&self, ticket: MirrorTicket) -> u64 {
        let name = ticket.only_name();
        let inherited = if name.is_some() {
            self.inherited.get(&name).max(self.inherited.get(&None))
        } else {
            let all = self.inherited.iter();
            all.filter_map(|(name, ms)| name.is_none_or(|n| ticket.may_have(n)).then_some(ms)).max()
        };
        let feeds = self.feeds_of(name).filter(|(name, _)| ticket.may_have(*name));
        let granted = feeds.map(|(_, feed)| feed.may_lack_until_ms(ticket.sequence));
        granted.chain(inherited.copied()).max().unwrap_or(0)
    }

    /// Takes from the feed that keeps the most, so that a stalled mirror does not cost other
    /// filters' mirrors their changes.
    pub fn shrink_to(&mut self, bytes: usize) {
        while self.kept_bytes > bytes {
            self.kept_bytes = self.feeds.values().map(|feed| feed.kept_bytes).sum();
            let largest = self.feeds.values_mut().max_by_key(|feed| feed.kept_bytes);
            if let Some(largest) = largest.filter(|_| self.kept_bytes > bytes) {
                largest.shrink_to(largest.kept_bytes / 2);
            }
        }
    }
}
