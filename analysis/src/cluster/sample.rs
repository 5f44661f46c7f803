//! Ward's clustering of a bounded sample of keys.

use kodama::{Dendrogram, Method, linkage};

use crate::related::standard_scores;
use crate::{Answers, MAX_CLUSTERS};

const SAMPLE_KEYS: usize = 2000;
/// A split is real if it is this many times as wide as the widest in shuffled answers.
const NOISE_MARGIN: f32 = 1.1;
/// Points are padded to whole blocks, so that distances compile to vector code.
const LANES: usize = 8;

/// The keys of the sample, in `count` groups or in as many as stand out.
pub(super) fn find_groups(answers: &Answers, count: Option<usize>) -> Vec<Vec<usize>> {
    let mut random = fastrand::Rng::with_seed(0);
    let excess = answers.sum_by_key(answers.filters().iter().map(|f| [-f.rate(), 1.0 - f.rate()]));
    let above_chance = (0..answers.key_count()).filter(|&key| excess[key] > 0.0);
    let keys = random.choose_multiple(above_chance, SAMPLE_KEYS);
    if keys.is_empty() {
        return Vec::new();
    }
    let mut columns: Vec<Vec<f32>> = (answers.rows().iter().zip(standard_scores(answers)))
        .map(|(row, pair)| {
            keys.iter().map(|&key| pair[usize::from(row.is_yes(key))] as f32).collect()
        })
        .collect();
    let tree = ward(&columns, keys.len());

    let count = count.unwrap_or_else(|| {
        // Shuffling keeps each filter's share of Yes answers and removes any correlation between
        // filters.
        columns.iter_mut().for_each(|column| random.shuffle(column));
        let noise =
            ward(&columns, keys.len()).steps().last().map_or(0.0, |step| step.dissimilarity);
        let real = tree.steps().iter().filter(|step| step.dissimilarity > NOISE_MARGIN * noise);
        MAX_CLUSTERS.min(1 + real.count())
    });

    let mut groups: Vec<Vec<usize>> = keys.iter().map(|&key| vec![key]).collect();
    for step in &tree.steps()[..keys.len().saturating_sub(count)] {
        let mut joined = std::mem::take(&mut groups[step.cluster1]);
        joined.extend(std::mem::take(&mut groups[step.cluster2]));
        groups.push(joined);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// Clusters by direction, so that a popular key and a rare one of the same group lie together.
fn ward(columns: &[Vec<f32>], key_count: usize) -> Dendrogram<f32> {
    let points: Vec<Vec<f32>> = (0..key_count)
        .map(|key| {
            let length = columns.iter().map(|column| column[key].powi(2)).sum::<f32>().sqrt();
            let scale = 1.0 / length.max(f32::EPSILON);
            let mut point: Vec<f32> = columns.iter().map(|column| column[key] * scale).collect();
            point.resize(columns.len().next_multiple_of(LANES), 0.0);
            point
        })
        .collect();
    let mut distances = Vec::with_capacity(key_count * (key_count - 1) / 2);
    for (index, a) in points.iter().enumerate() {
        distances.extend(points[index + 1..].iter().map(|b| distance(a, b)));
    }
    linkage(&mut distances, key_count, Method::Ward)
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane]);
        }
    }
    sums.iter().sum::<f32>().sqrt()
}
