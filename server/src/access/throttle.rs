//! The limit on wrong passwords, across connections.
//!
//! Each pair of a source address and a name has a debt, which a wrong password raises and time pays
//! off. Every attempt of the pair waits for its debt, the right ones too, or a guesser could tell
//! them by their speed. Nothing here knows whether a name is a user's.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use tokio::time::Instant;

use super::accounts::Candidate;
use super::caller::Address;

/// What a wrong password adds to a debt.
const COST: Duration = Duration::from_millis(100);
/// Passwords this long have a debt of their own. They can bear more guesses, so it takes thousands of
/// connections to crowd them out.
const LONG_PASSWORD_BYTES: usize = 32;
const LONG_PASSWORD_COST: Duration = Duration::from_millis(1);
/// So much debt delays nothing.
const FREE_DEBT: Duration = Duration::from_secs(1);
/// An attempt that would wait longer is refused untried. Clients give up after about 5 s.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// Names that are not trusted fall into this many groups, so that one source cannot fill the table.
const NAME_GROUPS: u64 = 1024;
/// With this many pairs in debt, the others count as one source, unless they are trusted.
const MAX_DEBTS: usize = 65_536;
const MAX_TRUSTED: usize = 8192;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Throttle {
    debts: HashMap<Pair, Debt>,
    /// Pairs that have given the right password.
    trusted: HashSet<Pair>,
    swept_at: Option<Instant>,
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair {
    source: Source,
    /// Its hash, or its group.
    name: u64,
    has_long_password: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Network(IpAddr),
    /// Any local process can choose among millions of these addresses.
    Loopback,
    UnixUser(u32),
    /// Any for which there is no room.
    Other,
}

struct Debt {
    paid_at: Instant,
    /// A program that repeats an outdated password guesses nothing, and must not slow its neighbours.
    last_guess: u64,
}

impl From<Address> for Source {
    fn from(address: Address) -> Self {
        match address {
            Address::Network(address) => match address.ip().to_canonical() {
                ip if ip.is_loopback() => Self::Loopback,
                // One machine often has a whole /64.
                IpAddr::V6(ip) => Self::Network(Ipv6Addr::from(ip.to_bits() >> 64 << 64).into()),
                ip => Self::Network(ip),
            },
            Address::UnixSocket { uid } => Self::UnixUser(uid),
            Address::Unknown => Self::Other,
        }
    }
}

impl Throttle {
    /// Calls `verify` unless the pair has guessed too much. Returns its outcome, and how long that
    /// must be kept from the caller.
    pub fn attempt<T>(
        &mut self,
        (address, candidate): (Address, Candidate),
        now: Instant,
        verify: impl FnOnce() -> Option<T>,
    ) -> Option<(Option<T>, Duration)> {
        let pair = Pair {
            source: address.into(),
            name: self.hasher.hash_one(candidate.user),
            has_long_password: candidate.password.len() >= LONG_PASSWORD_BYTES,
        };
        let debtor = self.debtor(pair, now);
        let paid_at = self.debts.get(&debtor).map_or(now, |debt| debt.paid_at.max(now));
        let wait = (paid_at - now).saturating_sub(FREE_DEBT);
        if wait > MAX_WAIT {
            return None;
        }
        let (outcome, last_guess) = (verify(), self.hasher.hash_one(candidate));
        if outcome.is_some() {
            self.trust(pair);
        } else if self.debts.get(&debtor).is_none_or(|debt| debt.last_guess != last_guess) {
            let cost = if pair.has_long_password { LONG_PASSWORD_COST } else { COST };
            self.debts.insert(debtor, Debt { paid_at: paid_at + cost, last_guess });
        }
        Some((outcome, wait))
    }

    fn debtor(&mut self, pair: Pair, now: Instant) -> Pair {
        if self.swept_at.is_none_or(|at| now >= at + SWEEP_INTERVAL) {
            self.debts.retain(|_, debt| debt.paid_at > now);
            self.swept_at = Some(now);
        }
        let grouped = Pair { name: pair.name % NAME_GROUPS, ..pair };
        let (own, room) = match self.trusted.contains(&pair) {
            true => (pair, MAX_DEBTS + MAX_TRUSTED),
            false => (grouped, MAX_DEBTS),
        };
        match self.debts.len() < room || self.debts.contains_key(&own) {
            true => own,
            false => Pair { source: Source::Other, ..grouped },
        }
    }

    fn trust(&mut self, pair: Pair) {
        if self.trusted.len() >= MAX_TRUSTED && !self.trusted.contains(&pair) {
            self.trusted.extract_if(|_| true).next();
        }
        self.trusted.insert(pair);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Who<'a> = (Address, &'a str);

    fn pair(ip: impl Into<IpAddr>, user: &str) -> Who<'_> {
        (Address::Network((ip.into(), 1).into()), user)
    }

    /// How long the answer takes, if there is one.
    fn give(throttle: &mut Throttle, who: Who, password: &str, now: Instant) -> Option<Duration> {
        let verify = || password.ends_with("right").then_some(());
        let candidate = Candidate { user: Some(who.1.as_bytes()), password: password.as_bytes() };
        throttle.attempt((who.0, candidate), now, verify).map(|(_, wait)| wait)
    }

    /// How many of 100 wrong passwords at once are tried.
    fn tried(throttle: &mut Throttle, who: impl Fn(u8) -> Who<'static>, now: Instant) -> usize {
        (0..100).filter_map(|at| give(throttle, who(at), &at.to_string(), now)).count()
    }

    #[test]
    fn loopback_is_one_source_and_each_user_of_the_unix_socket_is_another() {
        let (throttle, now) = (&mut Throttle::default(), Instant::now());
        assert_eq!(tried(throttle, |at| pair([127, at, 0, 1], "a"), now), 41);
        assert_eq!(tried(throttle, |_| pair(Ipv6Addr::LOCALHOST, "a"), now), 0);
        for uid in [1000, 1001] {
            assert_eq!(tried(throttle, |_| (Address::UnixSocket { uid }, "a"), now), 41);
        }
    }

    #[test]
    fn a_long_password_gets_past_a_guesser_at_its_own_address_and_is_still_limited() {
        let (throttle, now) = (&mut Throttle::default(), Instant::now());
        let (who, long) = (pair([10, 0, 0, 1], "a"), |end: &str| format!("{end:->32}"));
        tried(throttle, |_| who, now);
        assert_eq!(give(throttle, who, &long("right")[1..], now), None);
        let mut guess = |at: u32| give(throttle, who, &long(&at.to_string()), now);
        assert!((0..1000).all(|at| guess(at) == Some(Duration::ZERO)));
        assert_eq!((1000..5000).filter_map(guess).count(), 3001);
        assert_eq!(give(throttle, who, &long("right"), now), None);
        assert!(give(throttle, who, &long("right"), now + COST).is_some());
    }

    #[test]
    fn made_up_names_take_bounded_memory_and_spare_known_callers() {
        let (throttle, now, ip) = (&mut Throttle::default(), Instant::now(), [10, 0, 0, 1]);
        give(throttle, pair(ip, "a"), "right", now);
        (0..70_000).for_each(|at| _ = give(throttle, pair(ip, &at.to_string()), "wrong", now));
        assert!(throttle.debts.len() as u64 <= NAME_GROUPS);
        assert_eq!(give(throttle, pair(ip, "a"), "right", now), Some(Duration::ZERO));
    }

    #[test]
    fn a_guesser_gets_ten_tries_a_second_and_delays_nobody_else() {
        let (mut throttle, start, mut tried) = (Throttle::default(), Instant::now(), 0);
        for ms in 0..60_000 {
            let now = start + Duration::from_millis(ms);
            let guesser = pair([0xfd00, 0, 0, 1, 0, 0, 0, ms as u16], "a");
            tried += u32::from(give(&mut throttle, guesser, &ms.to_string(), now).is_some());
            for other in
                [pair([0xfd00, 0, 0, 2, 0, 0, 0, 1], "a"), pair([0xfd00, 0, 0, 1, 0, 0, 0, 1], "b")]
            {
                assert_eq!(give(&mut throttle, other, "right", now), Some(Duration::ZERO));
            }
        }
        assert!((600..=641).contains(&tried), "{tried}");
        let guesser = || pair([0xfd00, 0, 0, 1, 0, 0, 0, 1], "a");
        let mut wait_at =
            |s| give(&mut throttle, guesser(), "right", start + Duration::from_secs(s));
        assert!(wait_at(61) > Some(Duration::from_secs(1)));
        assert_eq!(wait_at(64), Some(Duration::ZERO));
    }

    #[test]
    fn an_outdated_password_may_be_repeated() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for password in ["old", "right"].repeat(1000) {
            let wait = give(&mut throttle, pair([10, 0, 0, 1], "a"), password, now);
            assert_eq!(wait, Some(Duration::ZERO));
        }
    }

    #[test]
    fn guessers_on_any_number_of_addresses_take_bounded_memory_and_spare_known_callers() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        give(&mut throttle, pair([10, 0, 0, 1], "a"), "right", now);
        let from = |number: u32, user| pair(number.to_be_bytes(), user);
        let tried = (0..100_000)
            .filter(|at| give(&mut throttle, from(*at, "a"), &at.to_string(), now).is_some())
            .count();
        assert!(tried < MAX_DEBTS + 50 && throttle.debts.len() <= MAX_DEBTS + 1, "{tried}");
        let group = |name: &str| throttle.hasher.hash_one(Some(name.as_bytes())) % NAME_GROUPS;
        let other = ["b", "c", "d"].into_iter().find(|name| group(name) != group("a")).unwrap();
        for caller in [pair([10, 0, 0, 1], "a"), pair([10, 0, 0, 2], other)] {
            assert_eq!(give(&mut throttle, caller, "right", now), Some(Duration::ZERO));
        }
        (0..20_000).for_each(|at| _ = give(&mut throttle, from(at, "b"), "right", now));
        assert_eq!(throttle.trusted.len(), MAX_TRUSTED);
    }
}
