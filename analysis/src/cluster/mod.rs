//! Groups keys that share filters.
//!
//! Hierarchical clustering is quadratic, so it finds the groups in a sample. Every key then joins
//! the group that best explains its answers, or none if chance explains them better.

mod mixture;
mod sample;

use std::cmp::Reverse;

use crate::{Answers, Error, MAX_CLUSTERS};
use mixture::{Group, Mixture};

/// A filter that holds this share of a group marks it, however high its rate.
const DISTINCT_SHARE: f64 = 0.2;

/// The groups among some keys, which are named by position.
#[derive(Clone, Debug, PartialEq)]
pub struct Clusters {
    /// Largest first, and none empty. There may be fewer than were asked for.
    pub clusters: Vec<Cluster>,
    /// Keys whose answers could be chance.
    pub ungrouped: Vec<usize>,
}

/// Keys that share filters.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// The keys, the clearest members first.
    pub keys: Vec<usize>,
    /// The filters that mark the group, each with the share of its keys that it holds, most first.
    pub filters: Vec<(usize, f64)>,
}

/// Splits the keys into `count` groups, or with `None` into as many as stand out from noise.
pub fn cluster(answers: &Answers, count: Option<usize>) -> Result<Clusters, Error> {
    answers.check_not_empty()?;
    if let Some(count) = count.filter(|count| !(1..=MAX_CLUSTERS).contains(count)) {
        return Err(Error::ClusterCount { count });
    }
    let mut mixture = Mixture::fit(answers, &sample::find_groups(answers, count));
    if count.is_none() {
        mixture.drop_needless_groups();
    }
    let is_distinct: Vec<bool> =
        mixture.groups().iter().map(|group| is_distinct(answers, group)).collect();
    let mut members = vec![Vec::new(); mixture.groups().len()];
    let mut ungrouped = Vec::new();
    for key in 0..answers.key_count() {
        match mixture.likeliest_group(key).filter(|&group| is_distinct[group]) {
            Some(group) => members[group].push((key, mixture.margin(group, key))),
            None => ungrouped.push(key),
        }
    }
    let filled = mixture.groups().iter().zip(members).filter(|(_, keys)| !keys.is_empty());
    let mut clusters: Vec<Cluster> = filled.map(|(group, keys)| describe(group, keys)).collect();
    clusters.sort_by_key(|cluster| Reverse(cluster.keys.len()));
    Ok(Clusters { clusters, ungrouped })
}

/// Whether some filter clearly holds the group. Unrelated keys can form a weak group, in which most
/// Yes answers are still false positives.
fn is_distinct(answers: &Answers, group: &Group) -> bool {
    let mut shares = answers.filters().iter().zip(&group.held_shares);
    shares.any(|(filter, &held)| held >= filter.rate().min(DISTINCT_SHARE))
}

fn describe(group: &Group, mut margins: Vec<(usize, f64)>) -> Cluster {
    margins.sort_by(|a, b| b.1.total_cmp(&a.1));
    let keys = margins.into_iter().map(|(key, _)| key).collect();
    let mut filters: Vec<(usize, f64)> = group.held_shares.iter().copied().enumerate().collect();
    filters.sort_by(|a, b| b.1.total_cmp(&a.1));
    let most = filters.first().map_or(0.0, |&(_, share)| share);
    filters.retain(|&(_, share)| share >= most / 2.0);
    Cluster { keys, filters }
}
