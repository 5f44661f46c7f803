//! A seeded community: friends with one planted interest each, who publish noisy filters.

use std::ops::Range;

use fastrand::Rng;
use maybed_analysis::{Answers, Filter};

pub const SEEDS: Range<u64> = 0..10;
pub const TOPICS: usize = 5;
pub const FRIENDS: usize = 30;
pub const PAGES: usize = 3000;
pub const RATE: f64 = 0.1;

pub fn topic_of(page_or_friend: usize) -> usize {
    page_or_friend % TOPICS
}

/// A published filter, as its answer for every page.
#[derive(Clone)]
pub struct Published {
    pub rate: f64,
    pub yes: Vec<bool>,
}

pub struct Community {
    pub random: Rng,
    /// Some pages draw more visitors than others.
    appeal: Vec<f64>,
    pub visits: Vec<Vec<bool>>,
    pub filters: Vec<Published>,
}

impl Community {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let appeal = (0..PAGES).map(|_| 0.4 + 1.2 * random.f64()).collect();
        let mut community = Self { random, appeal, visits: Vec::new(), filters: Vec::new() };
        for friend in 0..FRIENDS {
            let visits = community.browse(topic_of(friend));
            let filter = community.publish(&visits, RATE);
            community.visits.push(visits);
            community.filters.push(filter);
        }
        community
    }

    /// Visits half the pages of one's own topic, and one in fifty of the others.
    pub fn browse(&mut self, topic: usize) -> Vec<bool> {
        let interest = |page| if topic_of(page) == topic { 0.5 } else { 0.02 };
        (0..PAGES).map(|page| self.random.f64() < interest(page) * self.appeal[page]).collect()
    }

    /// Each call draws other false positives, as a filter with another seed would.
    pub fn publish(&mut self, visits: &[bool], rate: f64) -> Published {
        let yes = visits.iter().map(|&visited| visited || self.random.f64() < rate).collect();
        Published { rate, yes }
    }

    pub fn ask(&self, pages: &[usize]) -> Answers {
        let mut answers = Answers::new(pages.len());
        for (index, published) in self.filters.iter().enumerate() {
            let filter = Filter::new(format!("friend-{index}"), published.rate, None).unwrap();
            answers.push(filter, pages.iter().map(|&page| published.yes[page])).unwrap();
        }
        answers
    }

    pub fn ask_all(&self) -> Answers {
        self.ask(&(0..PAGES).collect::<Vec<_>>())
    }
}

/// A newcomer with the first topic, half of whose visits are held out among the candidates.
pub struct User {
    pub visits: Vec<bool>,
    pub history: Vec<usize>,
    pub candidates: Vec<usize>,
}

impl User {
    pub fn new(community: &mut Community) -> Self {
        let visits = community.browse(0);
        let (history, candidates) =
            (0..PAGES).partition(|&page| visits[page] && community.random.bool());
        Self { visits, history, candidates }
    }

    /// The probability that a held-out visit outscores a page never visited; 0.5 is chance.
    pub fn auc(&self, scores: &[f64]) -> f64 {
        let scored = |visited: bool| -> Vec<f64> {
            let pages = self.candidates.iter().zip(scores);
            pages.filter(|(page, _)| self.visits[**page] == visited).map(|(_, s)| *s).collect()
        };
        let (visited, mut others) = (scored(true), scored(false));
        others.sort_by(f64::total_cmp);
        let twice_beaten = |score: &f64| {
            others.partition_point(|other| other < score) + others.partition_point(|o| o <= score)
        };
        visited.iter().map(twice_beaten).sum::<usize>() as f64
            / (2 * visited.len() * others.len()) as f64
    }
}
