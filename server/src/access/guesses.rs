//! The limit on wrong passwords, across connections.
//!
//! Each pair of a source address and a user has a debt, which a wrong password raises and time pays
//! off. Every attempt of the pair waits for its debt, the right ones too, or a guesser could tell
//! them by their speed. No other pair notices.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::caller::Address;

/// What a wrong password adds to a debt.
const COST: Duration = Duration::from_millis(100);
/// So much debt delays nothing.
const FREE_DEBT: Duration = Duration::from_secs(1);
/// An attempt that would wait longer is refused untried. Clients give up after about 5 s.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// With this many pairs in debt, the others share one debt for each user, unless they are trusted.
const MAX_DEBTS: usize = 8192;
const MAX_TRUSTED: usize = 8192;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Guesses {
    debts: HashMap<Pair, Debt>,
    /// Pairs that have given the right password.
    trusted: HashSet<Pair>,
    swept_at: Option<Instant>,
    hasher: RandomState,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pair {
    source: Source,
    /// `None` for the default user, and for all names that are no user's.
    user: Option<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Network(IpAddr),
    UnixSocket,
    /// Any for which there is no room.
    Other,
}

struct Debt {
    paid_at: Instant,
    /// A program that repeats an outdated password guesses nothing, and must not slow its neighbours.
    last_guess: u64,
}

impl Pair {
    pub fn new(Address(address): Address, user: Option<Arc<str>>) -> Self {
        let source = match address.map(|address| address.ip().to_canonical()) {
            None => Source::UnixSocket,
            // One machine often has a whole /64.
            Some(IpAddr::V6(ip)) => {
                Source::Network(Ipv6Addr::from(ip.to_bits() >> 64 << 64).into())
            }
            Some(ip) => Source::Network(ip),
        };
        Self { source, user }
    }
}

impl Guesses {
    /// Calls `verify` unless the pair has guessed too much. Returns its outcome, and how long that
    /// must be kept from the caller.
    pub fn attempt<T>(
        &mut self,
        (pair, password): (Pair, &[u8]),
        now: Instant,
        verify: impl FnOnce() -> Option<T>,
    ) -> Option<(Option<T>, Duration)> {
        let debtor = self.debtor(&pair, now);
        let paid_at = self.debts.get(&debtor).map_or(now, |debt| debt.paid_at.max(now));
        let wait = (paid_at - now).saturating_sub(FREE_DEBT);
        if wait > MAX_WAIT {
            return None;
        }
        let (outcome, last_guess) = (verify(), self.hasher.hash_one(password));
        if outcome.is_some() {
            self.trust(pair);
        } else if self.debts.get(&debtor).is_none_or(|debt| debt.last_guess != last_guess) {
            self.debts.insert(debtor, Debt { paid_at: paid_at + COST, last_guess });
        }
        Some((outcome, wait))
    }

    fn debtor(&mut self, pair: &Pair, now: Instant) -> Pair {
        if self.swept_at.is_none_or(|at| now >= at + SWEEP_INTERVAL) {
            self.debts.retain(|_, debt| debt.paid_at > now);
            self.swept_at = Some(now);
        }
        let room = MAX_DEBTS + if self.trusted.contains(pair) { MAX_TRUSTED } else { 0 };
        match self.debts.len() < room || self.debts.contains_key(pair) {
            true => pair.clone(),
            false => Pair { source: Source::Other, user: pair.user.clone() },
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

    fn pair(ip: impl Into<IpAddr>, user: &str) -> Pair {
        Pair::new(Address(Some((ip.into(), 1).into())), Some(user.into()))
    }

    /// How long the answer takes, if there is one.
    fn give(guesses: &mut Guesses, pair: Pair, password: &str, now: Instant) -> Option<Duration> {
        let verify = || (password == "right").then_some(());
        guesses.attempt((pair, password.as_bytes()), now, verify).map(|(_, wait)| wait)
    }

    #[test]
    fn a_guesser_gets_ten_tries_a_second_and_delays_nobody_else() {
        let (mut guesses, start, mut tried) = (Guesses::default(), Instant::now(), 0);
        for ms in 0..60_000 {
            let now = start + Duration::from_millis(ms);
            let guesser = pair([0xfd00, 0, 0, 1, 0, 0, 0, ms as u16], "a");
            tried += u32::from(give(&mut guesses, guesser, &ms.to_string(), now).is_some());
            for other in
                [pair([0xfd00, 0, 0, 2, 0, 0, 0, 1], "a"), pair([0xfd00, 0, 0, 1, 0, 0, 0, 1], "b")]
            {
                assert_eq!(give(&mut guesses, other, "right", now), Some(Duration::ZERO));
            }
        }
        assert!((600..=641).contains(&tried), "{tried}");
        let guesser = || pair([0xfd00, 0, 0, 1, 0, 0, 0, 1], "a");
        let mut wait_at =
            |s| give(&mut guesses, guesser(), "right", start + Duration::from_secs(s));
        assert!(wait_at(61) > Some(Duration::from_secs(1)));
        assert_eq!(wait_at(64), Some(Duration::ZERO));
    }

    #[test]
    fn an_outdated_password_may_be_repeated() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        for password in ["old", "right"].repeat(1000) {
            let wait = give(&mut guesses, pair([10, 0, 0, 1], "a"), password, now);
            assert_eq!(wait, Some(Duration::ZERO));
        }
    }

    #[test]
    fn guessers_on_any_number_of_addresses_take_bounded_memory_and_spare_known_callers() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        give(&mut guesses, pair([10, 0, 0, 1], "a"), "right", now);
        let from = |number: u32, user| pair(number.to_be_bytes(), user);
        let tried = (0..100_000)
            .filter(|at| give(&mut guesses, from(*at, "a"), &at.to_string(), now).is_some())
            .count();
        assert!(tried < MAX_DEBTS + 50 && guesses.debts.len() <= MAX_DEBTS + 1, "{tried}");
        for caller in [pair([10, 0, 0, 1], "a"), pair([10, 0, 0, 2], "b")] {
            assert_eq!(give(&mut guesses, caller, "right", now), Some(Duration::ZERO));
        }
        (0..20_000).for_each(|at| _ = give(&mut guesses, from(at, "b"), "right", now));
        assert_eq!(guesses.trusted.len(), MAX_TRUSTED);
    }
}
