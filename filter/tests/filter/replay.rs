//! Records alone decide a filter's state, and a record that does not fit is noticed.

use fastrand::Rng;
use maybed_filter::{
    Budget, Change, Effects, Filter, Kind, LayerPlan, NewLayer, Refusal, ReplayError,
};

use crate::every_kind::*;
use crate::support::*;

const BUDGET_BYTES: u64 = 64 << 20;
const WINDOW: Structure = Structure::Of(Kind::Window { span_ms: SPAN_MS });
const RECENT: Structure = Structure::Of(Kind::Recent);

#[derive(Clone)]
struct Record {
    /// `None` releases a window's expired generations.
    change: Option<Change>,
    effects: Effects,
    now_ms: u64,
    fingerprint: u32,
}

/// A filter that takes random changes, and is now and then frozen or short of memory.
struct Writer {
    filter: Filter,
    budget: Budget,
    rng: Rng,
    now_ms: u64,
    memory_refusals: u32,
}

impl Writer {
    fn new(structure: Structure, capacity: u64, prob: f64, growth: u16, seed: u64) -> Self {
        let budget = Budget::new(BUDGET_BYTES);
        let filter = structure.create(capacity, prob, growth, &budget);
        Self { filter, budget, rng: Rng::with_seed(seed), now_ms: 1 << 40, memory_refusals: 0 }
    }

    /// The record of one step, unless the step says that it changed nothing.
    fn step(&mut self) -> Option<Record> {
        let Self { filter, budget, rng, now_ms, .. } = self;
        *now_ms = *now_ms + rng.u64(..SPAN_MS / 4) - if rng.u8(..30) == 0 { SPAN_MS } else { 0 };
        let (now_ms, before) = (*now_ms, file_of(filter));
        match rng.u8(..12) {
            0 => filter.freeze(b""),
            1 => filter.thaw(),
            2 if filter.has_expired_generations(now_ms) => {
                filter.release_expired(now_ms);
                assert!(file_of(filter) != before && !filter.has_expired_generations(now_ms));
                let (effects, fingerprint) = (Effects::default(), filter.fingerprint());
                return Some(Record { change: None, effects, now_ms, fingerprint });
            }
            _ => {}
        }
        let _all_free_memory =
            (rng.u8(..4) == 0).then(|| budget.reserve(BUDGET_BYTES - budget.used()));
        let how = rng.choice([Change::Add, Change::Add, Change::AddNew, Change::Remove]).unwrap();
        let (count, range) =
            (rng.choice([1, 2, 9, 140]).unwrap(), rng.choice([30, 3_000]).unwrap());
        let batch: Vec<_> = (0..count).map(|_| rng.u64(..range).to_le_bytes()).collect();
        let Changed { result, effects, .. } = change(filter, how, &batch, now_ms);
        self.memory_refusals += u32::from(matches!(result, Err(Refusal::NoMemory(_))));
        if effects.is_empty() {
            assert!(file_of(filter) == before, "{filter:?} changed with no effects: {result:?}");
            return None;
        }
        Some(Record { change: Some(how), effects, now_ms, fingerprint: filter.fingerprint() })
    }
}

impl Record {
    /// Replays it as a log's reader does.
    fn apply(&self, filter: &mut Filter) -> Result<(), ReplayError> {
        match self.change {
            Some(change) => filter.replay(change, &self.effects, self.now_ms)?,
            None => filter.release_expired(self.now_ms),
        }
        let matches = filter.fingerprint() == self.fingerprint;
        if matches { Ok(()) } else { Err(ReplayError::Diverged("the fingerprint differs")) }
    }

    /// The same effects in two parts, of which the second starts at digest `at`.
    fn split(&self, at: usize) -> [Effects; 2] {
        let (first, second) = self.effects.digests.split_at(at);
        let layers = self.effects.layers.iter().cloned();
        let (early, mut late): (Vec<_>, Vec<_>) = layers.partition(|it| it.index as usize <= at);
        late.iter_mut().for_each(|layer| layer.index -= at as u32);
        [(first, early), (second, late)]
            .map(|(digests, layers)| Effects { digests: digests.to_vec(), layers })
    }
}

/// A file without its settings and its checksums, which depend on them.
fn contents(filter: &Filter) -> Vec<u8> {
    let file = file_of(filter);
    let header_end = 16 + u32::from_le_bytes(file[12..16].try_into().unwrap()) as usize;
    let settings_end = 16 + postcard::to_stdvec(filter.settings()).unwrap().len();
    let mut contents = file[settings_end..header_end].to_vec();
    let (mut crc, mut rest) = (crc32fast::Hasher::new(), &file[header_end + 4..]);
    crc.update(&file[..header_end]);
    while let Some((line, after)) = rest.split_at_checked(64) {
        crc.update(line);
        contents.extend(line);
        rest = after.strip_prefix(&crc.clone().finalize().to_le_bytes()).unwrap_or(after);
    }
    contents
}

#[test]
fn a_replay_in_any_batching_from_any_snapshot_gives_the_same_file() {
    for structure in STRUCTURES {
        let (mut memory_refusals, mut layers, mut layers_alone) = (0, 0, 0);
        for seed in 0..24 {
            let mut rng = Rng::with_seed(seed);
            let prob = rng.choice([0.2, 0.01, 1e-6]).unwrap();
            let mut writer = Writer::new(structure, rng.u64(1..200), prob, rng.u16(..4), seed);
            let mut copy = reload(&writer.filter);
            for _ in 0..80 {
                let Some(record) = writer.step() else { continue };
                let Effects { digests, layers: made } = &record.effects;
                layers += made.len();
                layers_alone += made.iter().filter(|it| it.index as usize == digests.len()).count();
                match record.change.filter(|_| rng.bool()) {
                    Some(change) => {
                        for part in record.split(rng.usize(..=digests.len())) {
                            copy.replay(change, &part, record.now_ms).unwrap();
                            copy = reload(&copy);
                        }
                    }
                    None => record.apply(&mut copy).unwrap(),
                }
                assert_eq!(copy.fingerprint(), record.fingerprint, "{structure:?}, seed {seed}");
                assert!(file_of(&copy) == file_of(&writer.filter), "{structure:?}, seed {seed}");
            }
            memory_refusals += writer.memory_refusals;
        }
        assert_eq!(layers > 0 && memory_refusals > 0, structure != RECENT, "{structure:?}");
        // A frozen generation keeps its memory when it is released, so the next may lack any.
        assert_eq!(layers_alone > 0, structure == WINDOW, "{structure:?}");
    }
}

#[test]
fn a_replay_makes_the_logged_layers_and_not_those_that_it_would_choose() {
    for structure in STRUCTURES.into_iter().filter(|structure| *structure != RECENT) {
        for seed in 0..10 {
            // Another capacity and growth stand in for a release with other sizing.
            let mut writer = Writer::new(structure, 40, 0.01, 5, seed);
            let budget = Budget::unlimited();
            let (mut copy, mut resized) = match structure {
                Structure::Of(kind) => {
                    let own = settings_of(kind, 2_000, 0.01, 2);
                    let logged = Filter::first_layer(writer.filter.settings());
                    assert_ne!(logged, Filter::first_layer(&own));
                    [(); 2]
                        .map(|()| Filter::with_first_layer(&own, &logged, &budget).unwrap())
                        .into()
                }
                Structure::Adopted => {
                    [(); 2].map(|()| structure.create(40, 0.01, 2, &budget)).into()
                }
            };
            for record in (0..80).filter_map(|_| writer.step()) {
                record.apply(&mut copy).unwrap();
                if let Some(change) = record.change {
                    Filter::replay_format1(
                        &mut resized,
                        change,
                        &record.effects.digests,
                        record.now_ms,
                    )
                    .unwrap();
                }
            }
            assert!(contents(&copy) == contents(&writer.filter), "{structure:?}, seed {seed}");
            assert!(contents(&resized) != contents(&copy), "{structure:?}, seed {seed}");
        }
    }
}

#[test]
fn a_dropped_repeated_or_altered_record_is_noticed() {
    for (structure, seed) in
        STRUCTURES.into_iter().flat_map(|it| (0..6).map(move |seed| (it, seed)))
    {
        let mut writer = Writer::new(structure, 60, 0.01, 2, seed);
        let other_plan = match structure {
            Structure::Of(kind) => Filter::first_layer(&settings_of(kind, 77, 1e-6, 2)),
            Structure::Adopted => Filter::first_layer(&settings_of(BLOOM, 77, 1e-6, 2)),
        };
        let mut copy = reload(&writer.filter);
        for record in (0..60).filter_map(|_| writer.step()) {
            let before = reload(&copy);
            record.apply(&mut copy).unwrap();
            let altered = |alter: &dyn Fn(&mut Record)| {
                let mut record = record.clone();
                alter(&mut record);
                record
            };
            let wrong_records = [
                altered(&|it| (it.change, it.effects) = (Some(Change::Add), Effects::default())),
                altered(&|it| it.effects.digests.extend_from_within(..)),
                altered(&|it| it.effects.digests.truncate(it.effects.digests.len() / 2)),
                altered(&|it| it.effects.layers.clear()),
                altered(&|it| it.effects.layers.iter_mut().for_each(|layer| layer.index += 1)),
                altered(&|it| it.effects.layers.iter_mut().for_each(|layer| layer.index /= 2)),
                altered(&|it| {
                    it.effects.layers.iter_mut().for_each(|layer| layer.plan = other_plan.clone())
                }),
                altered(&|it| it.change = Some(Change::Remove)),
                altered(&|it| it.now_ms += SPAN_MS / 3),
            ];
            for (case, wrong) in wrong_records.iter().enumerate() {
                let mut filter = reload(&before);
                // A recent filter's fingerprint covers its keys, but not the order of those in a
                // line.
                let is_harmless = |filter: &Filter| match structure {
                    RECENT => check(filter, &keys(0..3_000), 0) == check(&copy, &keys(0..3_000), 0),
                    _ => file_of(filter) == file_of(&copy),
                };
                let is_noticed = wrong.apply(&mut filter).is_err();
                assert!(
                    is_noticed || is_harmless(&filter),
                    "{structure:?}, seed {seed}, case {case}"
                );
            }
        }
    }
}

#[test]
fn a_digest_that_has_no_effect_or_is_refused_is_an_error() {
    for structure in STRUCTURES {
        let mut filter = structure.create(30, 1e-4, 0, &Budget::unlimited());
        let added = change(&mut filter, Change::Add, &keys(0..5), 0).effects;
        let hasher = filter.settings().hasher;
        let absent = keys(5..500).iter().map(|key| hasher.digest(key)).collect::<Vec<_>>();
        let diverges = |change, digests: &[_]| {
            let effects = Effects { digests: digests.to_vec(), layers: Vec::new() };
            matches!(reload(&filter).replay(change, &effects, 0), Err(ReplayError::Diverged(_)))
        };
        assert!(!diverges(Change::AddNew, &absent[..2]), "{structure:?}");
        assert!(diverges(Change::AddNew, &[absent[0], added.digests[0]]), "{structure:?}");
        assert!(diverges(Change::Remove, &absent[..1]), "{structure:?}");
        assert_eq!(diverges(Change::Add, &absent), structure != RECENT, "{structure:?}");
    }
}

#[test]
fn a_replay_reports_a_lack_of_memory_and_never_pauses() {
    // Only the second layer is large enough to need prefaulting.
    let settings = settings(bloom(LAYOUTS[1]), 1_000, 1e-4, 2_048);
    let effects = change(&mut create(settings), Change::Add, &keys(0..5_000), 0).effects;
    let replay = |budget| Filter::new(&settings, &budget).unwrap().replay(Change::Add, &effects, 0);
    assert_eq!(replay(Budget::with_pauses(u64::MAX)), Ok(()));
    assert!(matches!(replay(Budget::new(1 << 20)), Err(ReplayError::NoMemory(_))));
}

#[test]
fn no_plan_leads_to_a_panic_or_to_a_file_that_does_not_open() {
    let mut rng = Rng::with_seed(1);
    let mut plans = Vec::new();
    let filters = STRUCTURES.map(|structure| {
        let mut writer = Writer::new(structure, 20, 0.01, 2, 1);
        let (file, records) = (file_of(&writer.filter), (0..30).filter_map(|_| writer.step()));
        let logged: Vec<_> =
            records.flat_map(|it| it.effects.layers).take(3).map(|it| it.plan).collect();
        plans.extend(logged.into_iter().chain([Filter::first_layer(writer.filter.settings())]));
        file
    });
    let mut accepted = 0;
    for plan in plans.iter().cycle().take(20_000) {
        let mut bytes = postcard::to_stdvec(plan).unwrap();
        for _ in 0..rng.usize(..3).min(bytes.len()) {
            let at = rng.usize(..bytes.len());
            let huge_number = [vec![0xff; rng.usize(1..10)], vec![1]].concat();
            let replacements = [vec![rng.u8(..)], vec![rng.u8(..3)], huge_number];
            bytes.splice(at..=at, rng.choice(replacements).unwrap());
        }
        let Ok(plan) = postcard::from_bytes::<LayerPlan>(&bytes) else { continue };
        for file in &filters {
            let (budget, now_ms) = (Budget::new(1 << 16), rng.u64(..3 * SPAN_MS));
            let mut grown = load(file, &budget).unwrap();
            let first = Filter::with_first_layer(grown.settings(), &plan, &budget).ok();
            change(&mut grown, Change::Add, &keys(0..1), 0).result.ok();
            let layers = vec![NewLayer { index: 0, plan: plan.clone() }];
            let replayed =
                grown.replay(Change::Add, &Effects { digests: Vec::new(), layers }, now_ms);
            for mut filter in first.into_iter().chain(replayed.ok().map(|()| grown)) {
                accepted += 1;
                let taken = change(&mut filter, Change::Add, &keys(0..60), now_ms).answers.len();
                let filter = reload(&filter);
                assert!(filter.summary(now_ms).rate <= filter.settings().prob, "{plan:?}");
                let found = hits(&filter, 0..taken as u64, now_ms);
                assert!(
                    found == taken as u64 || filter.settings().kind == Kind::Recent,
                    "{plan:?}"
                );
            }
        }
    }
    assert!(accepted > 1_000, "only {accepted} plans were accepted");
}

/// Logs hold fingerprints and plans, so these values never change. The filters are built with
/// format 1's sizing, which does not change either.
#[test]
fn fingerprints_and_stored_plans_keep_their_values() {
    let fingerprints = STRUCTURES.map(|structure| {
        let budget = Budget::unlimited();
        let mut filter = match structure {
            Structure::Of(kind) => {
                let settings = settings_of(kind, 100, 0.01, 2);
                Filter::with_first_layer(
                    &settings,
                    &Filter::format1_first_layer(&settings),
                    &budget,
                )
                .unwrap()
            }
            Structure::Adopted => structure.create(100, 0.01, 2, &budget),
        };
        let hasher = filter.settings().hasher;
        let digests: Vec<_> = keys(0..500).iter().map(|key| hasher.digest(key)).collect();
        filter.replay_format1(Change::Add, &digests[..400], 7).unwrap();
        filter.replay_format1(Change::Add, &digests[200..], 300).unwrap();
        filter.replay_format1(Change::Remove, &digests[..50], 400).unwrap();
        filter.fingerprint()
    });
    assert_eq!(
        fingerprints,
        [
            1499241004, 2415527375, 248221739, 1515184361, 1221956822, 135758942, 26572917,
            4222501831, 3589542904, 39391539
        ]
    );

    // A release, a generation and a table in it: index, kind and step come first.
    let mut window = WINDOW.create(8, 0.01, 2, &Budget::unlimited());
    add(&mut window, 0..1, 0);
    let layers = change(&mut window, Change::Add, &keys(0..12), 2 * SPAN_MS).effects.layers;
    let starts: Vec<_> =
        layers.iter().map(|it| postcard::to_stdvec(it).unwrap()[..3].to_vec()).collect();
    assert_eq!(starts, [[0, 1, 2], [0, 1, 0], [6, 1, 3]]);
}
