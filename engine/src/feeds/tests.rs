//! The feeds by themselves, with times given by hand and records that mean nothing.

use maybed_mirror::Update;
use maybed_types::MAX_PIECE_BYTES;

use super::subscriber::Subscriber;
use super::{Feeds, LeaseTerms, MirrorCounts, MirrorId, PollStep, Source};
use crate::{MirrorTicket, Ticket};

const TERMS: LeaseTerms = LeaseTerms { lease_ms: 200, answers_end_ms: u64::MAX };

/// One mirror of a filter whose name is one byte, which is its id too.
struct Mirror<'a> {
    feeds: &'a Feeds,
    id: MirrorId,
    applied: u64,
}

fn source(name: u8) -> Source {
    let (filter, ticket) = (name.into(), Ticket::default());
    Source { filter, name: [name].into(), terms: TERMS, size_bytes: 0, ticket }
}

fn push(feeds: &Feeds, name: u8, bytes: usize, terms: Option<LeaseTerms>) -> bool {
    feeds.push((&[name], name.into()), &vec![0; bytes], terms, Ticket::default())
}

/// Until when a write to a name, made now, waits.
fn wait_end_ms(feeds: &Feeds, name: u8) -> u64 {
    feeds.wait_end_ms(feeds.ticket(&[name], true))
}

impl<'a> Mirror<'a> {
    fn open(feeds: &'a Feeds, name: u8) -> Self {
        let (id, applied) = feeds.add_mirror(source(name), None).unwrap();
        Self { feeds, id, applied }
    }

    fn leased(feeds: &'a Feeds, name: u8, now_ms: u64) -> Self {
        let mut mirror = Self::open(feeds, name);
        assert_eq!(mirror.renew(now_ms), Some((0, 199)));
        mirror
    }

    fn acknowledge(&self, now_ms: u64) -> Option<u64> {
        self.feeds.note_poll(self.id, self.applied, 0, now_ms)
    }

    /// Polls a node that is known to lead. Returns the size of the records, and the lease.
    fn renew(&mut self, now_ms: u64) -> Option<(usize, u64)> {
        self.acknowledge(now_ms)?;
        let (reply, _) =
            self.feeds.answer((self.id, self.applied), Some(now_ms), now_ms, now_ms)?;
        let update = Update::decode(&reply)?;
        self.applied = update.sequence;
        Some((update.records.len(), update.lease_ms))
    }

    fn next(&self, arrived_ms: u64, now_ms: u64) -> String {
        match self.feeds.next(self.id, arrived_ms, now_ms) {
            PollStep::Hold(until_ms, ..) => format!("hold until {until_ms}"),
            PollStep::Answer => "answer".to_owned(),
            PollStep::Renew => "renew".to_owned(),
        }
    }
}

#[test]
fn a_write_waits_only_for_the_leases_that_can_be_used_without_it() {
    let mut subscriber = Subscriber::new(1);
    subscriber.grant(1, 1000, 200);
    subscriber.grant(3, 1100, 200);
    // It has not applied what the last lease needs, so it gets no other.
    subscriber.grant(4, 1150, 200);
    assert_eq!(
        [1, 2, 3, 4].map(|change| subscriber.may_lack_until_ms(change)),
        [0, 1200, 1200, 1300]
    );
    assert_eq!([1299, 1300].map(|now_ms| subscriber.has_lease(now_ms)), [true, false]);
}

#[test]
fn each_late_poll_takes_a_quick_one_to_make_up_for() {
    let mut subscriber = Subscriber::new(1);
    let mut is_behind_after = |took_ms: u64| {
        subscriber.note_sent(1, 1000);
        assert!(subscriber.note_poll(1, 200, 1000 + took_ms));
        subscriber.is_behind()
    };
    assert_eq!([50, 51, 51, 50, 50].map(&mut is_behind_after), [false, true, true, true, false]);
}

#[test]
fn a_poll_that_claims_too_much_or_has_lost_a_change_is_refused() {
    let mut subscriber = Subscriber::new(2);
    subscriber.note_sent(4, 1000);
    assert_eq!(
        [1, 5, 3, 2].map(|at| subscriber.note_poll(at, 200, 1000)),
        [false, false, true, false]
    );
    assert!(subscriber.is_behind(), "it lacks some of what it was sent");
}

#[test]
fn a_poll_is_held_until_a_change_or_the_middle_of_a_lease() {
    let feeds = Feeds::new(u64::MAX);
    assert_eq!(Mirror::open(&feeds, 1).next(1000, 1000), "renew");
    let (early, late) = (Mirror::leased(&feeds, 1, 1000), Mirror::leased(&feeds, 1, 1099));
    for mirror in [&early, &late] {
        assert_eq!([1099, 1100].map(|ms| mirror.next(1099, ms)), ["hold until 1100", "renew"]);
    }
    push(&feeds, 1, 10, Some(TERMS));
    assert_eq!(early.next(1099, 1099), "answer");
}

#[test]
fn no_lease_outlasts_its_filters_readiness() {
    let feeds = Feeds::new(u64::MAX);
    let mut mirror = Mirror::leased(&feeds, 1, 1000);
    push(&feeds, 1, 0, Some(LeaseTerms { answers_end_ms: 1050, ..TERMS }));
    assert_eq!(mirror.next(1010, 1010), "renew");
    assert_eq!([1010, 1050].map(|now_ms| mirror.renew(now_ms)), [Some((0, 39)), Some((0, 0))]);
    assert_eq!([1100, 1550].map(|ms| mirror.next(1050, ms)), ["hold until 1550", "answer"]);
}

#[test]
fn a_long_backlog_comes_in_pieces_and_only_the_last_brings_a_new_lease() {
    const HALF: usize = MAX_PIECE_BYTES / 2;

    // With other terms among the changes, even the old lease needs them all.
    for (lease_ms, old_lease_ms) in [(200, 189), (300, 0)] {
        let feeds = Feeds::new(u64::MAX);
        let mut mirror = Mirror::leased(&feeds, 1, 1000);
        (0..2).for_each(|_| _ = push(&feeds, 1, HALF, Some(TERMS)));
        push(&feeds, 1, HALF, Some(LeaseTerms { lease_ms, ..TERMS }));
        assert_eq!(mirror.renew(1010), Some((2 * HALF, old_lease_ms)));
        assert_eq!(mirror.renew(1020), Some((HALF, u64::from(lease_ms) - 1)));
    }
}

#[test]
fn an_acknowledgement_wakes_the_writes_that_waited_for_it() {
    let feeds = Feeds::new(u64::MAX);
    let mut mirror = Mirror::leased(&feeds, 1, 1000);
    push(&feeds, 1, 10, Some(TERMS));
    let count = feeds.progress.count();
    mirror.renew(1010);
    assert_eq!((wait_end_ms(&feeds, 1), feeds.progress.count()), (1200, count));
    mirror.acknowledge(1020);
    assert_eq!((wait_end_ms(&feeds, 1), feeds.progress.count()), (0, count + 1));
}

#[test]
fn a_mirrors_checks_are_counted_once() {
    let feeds = Feeds::new(u64::MAX);
    let Mirror { id, applied, .. } = Mirror::open(&feeds, 1);
    assert_eq!(
        [5, 7, 3].map(|checks| feeds.note_poll(id, applied, checks, 0)),
        [5, 2, 0].map(Some)
    );
    assert_eq!([1, 2].map(|name| feeds.is_of_another_name(id, &[name])), [false, true]);
    assert_eq!([(); 2].map(|()| feeds.remove_mirror(id)), [Some(7), None]);
    assert!(!feeds.knows(id) && !feeds.note_reading(id, 0) && !push(&feeds, 1, 10, Some(TERMS)));
}

#[test]
fn changes_are_kept_until_every_mirror_has_them() {
    let feeds = Feeds::new(u64::MAX);
    let mirrors = [1000, 900].map(|now_ms| Mirror::leased(&feeds, 1, now_ms));
    let _other = Mirror::leased(&feeds, 2, 1000);
    [100, 0, 200].into_iter().for_each(|bytes| _ = push(&feeds, 1, bytes, Some(TERMS)));
    let counts = MirrorCounts { mirrors: 2, leased: 1, kept_bytes: 300 + 2 * 64 };
    assert_eq!(feeds.counts(Some(&[1]), 1100), counts);
    assert_eq!(feeds.counts(None, 1100), MirrorCounts { mirrors: 3, leased: 2, ..counts });
    for (mut mirror, kept_bytes) in mirrors.into_iter().zip([counts.kept_bytes, 0]) {
        assert_eq!(mirror.renew(1100).unwrap().0, 300);
        mirror.acknowledge(1100);
        assert_eq!(feeds.counts(None, 1100).kept_bytes, kept_bytes);
    }
}

#[test]
fn the_feed_that_keeps_the_most_gives_way_when_memory_is_short() {
    const CHANGE_BYTES: usize = 100;

    let feeds = Feeds::new(16 * 10 * CHANGE_BYTES as u64);
    let [mut stalled, mut other] = [1, 2].map(|name| Mirror::leased(&feeds, name, 1000));
    let kept_after = |name| {
        push(&feeds, name, CHANGE_BYTES - 64, Some(TERMS));
        feeds.counts(None, 1000).kept_bytes / CHANGE_BYTES as u64
    };
    assert_eq!(
        [1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2].map(kept_after),
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 7]
    );
    assert!(stalled.renew(1000).is_none() && other.renew(1000).is_some());
    assert_eq!(wait_end_ms(&feeds, 1), 1200, "its lease still runs");
}

#[test]
fn a_feed_that_has_ended_is_waited_for_until_its_leases_have_run_out() {
    let feeds = Feeds::new(u64::MAX);
    let mut mirror = Mirror::leased(&feeds, 1, 1000);
    push(&feeds, 1, 10, None);
    assert_eq!((mirror.renew(1010), feeds.counts(None, 1010)), (None, MirrorCounts::default()));
    for (now_ms, end_ms) in [(1199, 1200), (1200, 0)] {
        feeds.sweep(now_ms);
        assert_eq!(feeds.wait_end_ms(feeds.ticket(&[1], false)), end_ms);
        assert_eq!(feeds.wait_end_ms(feeds.ticket_for_every_name()), end_ms);
    }
    assert!(!feeds.knows(mirror.id));
}

#[test]
fn inherited_leases_hold_up_every_ticket_that_has_their_name() {
    let feeds = Feeds::new(u64::MAX);
    feeds.inherit(Some(&[1]), 200, 1000);
    feeds.inherit(Some(&[2]), 100, 1000);
    let both = |first, second| {
        let mut ticket = feeds.ticket(&[first], true);
        ticket.merge(feeds.ticket(&[second], true));
        feeds.wait_end_ms(ticket)
    };
    assert_eq!([both(1, 2), both(2, 3), both(3, 4), both(2, 2)], [1201, 1101, 0, 1101]);
    assert_eq!(feeds.wait_end_ms(feeds.ticket_for_every_name()), 1201);
    feeds.inherit(None, 150, 1000);
    assert_eq!([both(1, 2), both(3, 4), both(1, 1), both(2, 2)], [1201, 1151, 1201, 1151]);
    for (now_ms, end_ms) in [(1200, 1201), (1201, 0)] {
        feeds.sweep(now_ms);
        assert_eq!(wait_end_ms(&feeds, 1), end_ms);
    }
}

#[test]
fn a_silent_mirror_gives_up_its_place_after_two_seconds_and_is_forgotten_after_thirty() {
    let feeds = Feeds::new(u64::MAX);
    let [older, newer] = [1000, 1001].map(|now_ms| Mirror::leased(&feeds, 1, now_ms).id);
    assert_eq!([3000, 3001].map(|now_ms| feeds.make_room(2, now_ms).is_ok()), [false, true]);
    assert!(!feeds.knows(older));
    assert_eq!([31_001, 31_002].map(|ms| (feeds.sweep(ms), feeds.knows(newer)).1), [true, false]);
}

#[test]
fn a_write_waits_for_no_later_change_and_no_name_without_a_lease() {
    let feeds = Feeds::new(u64::MAX);
    let _paused = Mirror::leased(&feeds, 1, 1000);
    let earlier = feeds.ticket(&[1], true);
    push(&feeds, 1, 10, Some(TERMS));
    assert_eq!((feeds.wait_end_ms(earlier), wait_end_ms(&feeds, 1)), (0, 1200));
    assert_eq!(feeds.ticket_for_all([&[2][..]].into_iter()), MirrorTicket::default());
    feeds.inherit(None, 200, 1000);
    assert_eq!(feeds.wait_end_ms(MirrorTicket::default()), 0);
}

#[test]
fn a_ticket_keeps_a_name_that_is_merged_into_it_twice() {
    let (feeds, mut ticket) = (Feeds::new(u64::MAX), MirrorTicket::default());
    feeds.inherit(Some(&[1]), 200, 1000);
    [1, 2, 1].into_iter().for_each(|name| ticket.merge(feeds.ticket(&[name], true)));
    assert_eq!(feeds.wait_end_ms(ticket), 1201);
}

#[test]
fn a_feed_takes_only_its_own_filters_changes_and_none_after_its_end() {
    let feeds = Feeds::new(u64::MAX);
    let _mirror = Mirror::leased(&feeds, 1, 1000);
    assert!(!feeds.push((&[1], 2), b"records", Some(TERMS), Ticket::default()));
    assert_eq!([None, Some(TERMS)].map(|terms| push(&feeds, 1, 10, terms)), [true, false]);
}
