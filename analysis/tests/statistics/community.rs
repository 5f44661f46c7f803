//! What the statistics recover from a simulated community, for every seed.

use maybed_analysis::*;

use crate::simulation::*;

fn recommend_for(user: &User, community: &Community, discount: Discount) -> Recommendations {
    recommend(&community.ask(&user.history), &community.ask(&user.candidates), discount).unwrap()
}

fn scores(result: &Recommendations) -> Vec<f64> {
    let mut scores = vec![0.0; result.ranking.len()];
    result.ranking.iter().for_each(|ranked| scores[ranked.key] = ranked.score);
    scores
}

/// How many places a candidate moves, on average.
fn displacement(before: &Recommendations, after: &Recommendations) -> f64 {
    let mut place = vec![0; before.ranking.len()];
    before.ranking.iter().enumerate().for_each(|(index, ranked)| place[ranked.key] = index);
    let moves = after.ranking.iter().enumerate().map(|(index, r)| index.abs_diff(place[r.key]));
    moves.sum::<usize>() as f64 / place.len() as f64
}

#[test]
fn recommendations_beat_chance_and_a_plain_count() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let user = User::new(&mut community);
        let result = recommend_for(&user, &community, Discount::On);
        let answers = community.ask(&user.candidates);
        let count = |key| answers.for_key(key).filter(|&yes| yes).count() as f64;
        let counts: Vec<f64> = (0..user.candidates.len()).map(count).collect();
        let (bayes, plain) = (user.auc(&scores(&result)), user.auc(&counts));
        println!("seed {seed}: AUC {bayes:.3}, plain count {plain:.3}");
        assert!(bayes > 0.8 && bayes > plain + 0.2, "seed {seed}");

        let speakers = result.speakers(&answers, result.ranking[0].key);
        assert!(speakers[..4].iter().all(|&friend| topic_of(friend) == 0), "seed {seed}");
        assert!(result.weights.iter().all(|weight| weight.copies == 1.0 && !weight.is_own));
    }
}

#[test]
fn five_copies_of_a_friend_barely_move_a_discounted_ranking() {
    for (seed, reseeded) in SEEDS.flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut community = Community::new(seed);
        let user = User::new(&mut community);
        let before = recommend_for(&user, &community, Discount::On);
        let visits = community.visits[0].clone();
        for _ in 0..5 {
            let copy = community.filters[0].clone();
            let copy = if reseeded { community.publish(&visits, RATE) } else { copy };
            community.filters.push(copy);
        }
        let [on, off] = [Discount::On, Discount::Off]
            .map(|discount| displacement(&before, &recommend_for(&user, &community, discount)));
        println!("seed {seed}, reseeded {reseeded}: moved {on:.1} places, undiscounted {off:.1}");
        // Copies with other seeds rightly move it some: together they cancel false positives.
        assert!(on < off * if reseeded { 0.5 } else { 0.01 }, "seed {seed}");
    }
}

#[test]
fn a_noisier_filter_of_the_same_visits_counts_for_less() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let user = User::new(&mut community);
        let visits = community.visits[0].clone();
        community.filters = [0.001, 0.6].map(|rate| community.publish(&visits, rate)).into();
        let weights = recommend_for(&user, &community, Discount::Off).weights;
        assert!(weights[0].yes_weight > 3.0 * weights[1].yes_weight, "seed {seed}");
        assert!((weights[0].history_share - weights[1].history_share).abs() < 0.2, "seed {seed}");
    }
}

#[test]
fn the_users_own_filter_gets_no_vote() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let user = User::new(&mut community);
        let before = recommend_for(&user, &community, Discount::On);
        let own: Vec<bool> = (0..PAGES).map(|page| user.history.contains(&page)).collect();
        let own = community.publish(&own, RATE);
        community.filters.push(own);
        let after = recommend_for(&user, &community, Discount::On);
        assert!(after.weights[FRIENDS].is_own, "seed {seed}");
        assert_eq!(before.ranking, after.ranking, "seed {seed}");
    }
}

#[test]
fn a_short_history_is_enough_and_one_that_nobody_holds_is_refused() {
    let mut refused = 0;
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let mut user = User::new(&mut community);
        user.history.truncate(20);
        let result = recommend_for(&user, &community, Discount::On);
        assert!(user.auc(&scores(&result)) > 0.7, "seed {seed}");

        let candidates = community.ask(&user.candidates);
        community.filters =
            (0..FRIENDS).map(|_| community.publish(&[false; PAGES], RATE)).collect();
        let result = recommend(&community.ask(&user.history), &candidates, Discount::On);
        refused += usize::from(result == Err(Error::UnknownHistory));
    }
    assert!(refused * 10 >= SEEDS.count() * 8, "{refused}");
}

#[test]
fn related_pages_are_of_the_same_topic() {
    for seed in SEEDS {
        let community = Community::new(seed);
        let answers = community.ask_all();
        let visitors = |page: usize| community.visits.iter().filter(|visits| visits[page]).count();
        let pages: Vec<usize> = (0..PAGES).filter(|&page| visitors(page) >= 4).take(20).collect();
        let on_topic = |&page: &usize| {
            let ranking = related(&answers.for_key(page).collect::<Vec<_>>(), &answers).unwrap();
            assert!(
                ranking[0].score > 0.999 && ranking[0].shared as f64 > ranking[0].expected_shared
            );
            ranking[1..=20].iter().filter(|other| topic_of(other.key) == topic_of(page)).count()
        };
        let share = pages.iter().map(on_topic).sum::<usize>() as f64 / 400.0;
        println!("seed {seed}: {share:.2} of related pages on topic");
        assert!(share > 0.6, "seed {seed}");
    }
}

#[test]
fn correlation_finds_shared_interests_and_sees_through_noise() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let noisy_copy = community.publish(&community.visits[0].clone(), 0.4);
        community.filters.push(noisy_copy);
        let correlations = correlate(&community.ask_all()).unwrap();
        for (a, b, correlation) in correlations.pairs().filter(|&(_, b, _)| b < FRIENDS) {
            assert_eq!(correlation.of_keys > 0.15, topic_of(a) == topic_of(b), "seed {seed}");
        }
        let copy = correlations.get(0, FRIENDS).unwrap();
        assert!(copy.of_answers < 0.4 && copy.of_keys > 0.8, "seed {seed}: {copy:?}");

        let pages = || community.visits[0].iter().zip(&community.visits[TOPICS]);
        let count =
            |holds: fn(bool, bool) -> bool| pages().filter(|(a, b)| holds(**a, **b)).count();
        let jaccard = count(|a, b| a && b) as f64 / count(|a, b| a || b) as f64;
        let found = correlations.get(0, TOPICS).unwrap().jaccard;
        assert!((found - jaccard).abs() < 0.06, "seed {seed}: {found} for {jaccard}");
    }
}

#[test]
fn clusters_recover_the_planted_topics() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        // Pages that nobody visited follow the real ones.
        for index in 0..FRIENDS {
            let noise = community.publish(&[false; 1000], RATE).yes;
            community.filters[index].yes.extend(noise);
        }
        let answers = community.ask(&(0..PAGES + 1000).collect::<Vec<_>>());
        let result = cluster(&answers, None).unwrap();
        let mut topics = Vec::new();
        let (mut right, mut grouped) = (0, 0);
        for cluster in &result.clusters {
            let topic = topic_of(cluster.keys[0]);
            topics.push(topic);
            right += cluster.keys.iter().filter(|&&k| k < PAGES && topic_of(k) == topic).count();
            grouped += cluster.keys.len();
            assert_eq!(cluster.filters.len(), FRIENDS / TOPICS, "seed {seed}");
            assert!(cluster.filters.iter().all(|&(f, _)| topic_of(f) == topic), "seed {seed}");
        }
        println!("seed {seed}: {right} of {grouped} grouped pages are right");
        topics.sort_unstable();
        assert_eq!(topics, [0, 1, 2, 3, 4], "seed {seed}");
        assert!(right * 100 > grouped * 85 && right * 2 > PAGES, "seed {seed}");
        assert_eq!(grouped + result.ungrouped.len(), answers.key_count());
    }
}

#[test]
fn noise_forms_no_clusters() {
    for seed in SEEDS {
        let mut community = Community::new(seed);
        community.filters =
            (0..FRIENDS).map(|_| community.publish(&[false; PAGES], RATE)).collect();
        assert_eq!(cluster(&community.ask_all(), None).unwrap().clusters, [], "seed {seed}");
    }
}

#[test]
fn audit_flags_visited_sites_and_keeps_its_error_rate() {
    const SITE_PAGES: usize = 60;
    let audit_site = |yes: &[bool], rate| {
        let hits = yes.iter().filter(|&&yes| yes).count() as u64;
        audit(&Filter::new("me", rate, None).unwrap(), yes.len() as u64, hits, 0.05).unwrap()
    };
    for seed in SEEDS {
        let mut community = Community::new(seed);
        let site: Vec<bool> =
            community.filters[0].yes.iter().copied().step_by(TOPICS).take(SITE_PAGES).collect();
        let visited = audit_site(&site, RATE);
        assert!(visited.exposed && visited.p_value < 1e-6, "seed {seed}");

        let mut exposed_share = |yes: &[bool], noise, rate| {
            let trials = (0..2000).map(|_| audit_site(&community.publish(yes, noise).yes, rate));
            trials.filter(|audit| audit.exposed).count() as f64 / 2000.0
        };
        let false_alarms = exposed_share(&[false; SITE_PAGES], RATE, RATE);
        let raised = visited.deniable_rate.unwrap();
        let still_exposed = exposed_share(&site, (raised - RATE) / (1.0 - RATE), raised);
        println!("seed {seed}: false alarms {false_alarms}, exposed at {raised}: {still_exposed}");
        assert!((0.015..=0.05).contains(&false_alarms), "seed {seed}");
        assert!(still_exposed <= 1.0 - DENIABLE_SHARE, "seed {seed}");
    }
}

#[test]
fn a_few_visits_to_a_large_site_are_hidden_at_the_deniable_rate() {
    const SITE_PAGES: u64 = 400;
    let mut community = Community::new(0);
    for visits in [2, 5, 12] {
        let audit_at = |rate, hits| {
            audit(&Filter::new("me", rate, None).unwrap(), SITE_PAGES, hits, 0.05).unwrap()
        };
        let raised = audit_at(0.0, visits).deniable_rate.unwrap();
        let site: Vec<bool> = (0..SITE_PAGES).map(|page| page < visits).collect();
        let mut hits = || community.publish(&site, raised).yes.iter().filter(|&&yes| yes).count();
        let exposed = (0..2000).filter(|_| audit_at(raised, hits() as u64).exposed).count();
        println!("{visits} visits: exposed at {raised} in {exposed} of 2000");
        // One in ten, with three standard errors to spare; far fewer would mean wasted noise.
        assert!((80..=240).contains(&exposed), "{visits} visits");
    }
}

#[test]
fn with_few_filters_a_groups_clearest_keys_are_its_own_and_keys_without_a_yes_have_no_group() {
    const KEYS: usize = 800;
    let circle_of = |key: usize| key / (KEYS / 2);
    for seed in SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut answers = Answers::new(KEYS);
        for (index, (circle, skip)) in [(0, 2), (0, 3), (1, 2), (1, 3)].into_iter().enumerate() {
            let yes = (0..KEYS)
                .map(|key| circle_of(key) == circle && key % skip > 0 || random.f64() < RATE);
            answers.push(Filter::new(index.to_string(), RATE, None).unwrap(), yes).unwrap();
        }
        let clusters = cluster(&answers, Some(2)).unwrap().clusters;
        assert_eq!(clusters.len(), 2, "seed {seed}");
        for Cluster { keys, filters } in clusters {
            let own = keys[..5].iter().filter(|&&key| circle_of(key) == filters[0].0 / 2);
            assert!(own.count() >= 3, "seed {seed}");
            assert!(keys.iter().all(|&key| answers.for_key(key).any(|yes| yes)), "seed {seed}");
        }
    }
}
