//! Changes with checks between them must do what they would do one by one.

use maybed_filter::{Budget, Change, Effects, NewLayer, Refusal};

use crate::every_kind::{STRUCTURES, Structure};
use crate::support::{change, check, file_of};

/// Most checks are followed by a change of their key, as in de-duplication.
fn commands(rng: &mut fastrand::Rng, odd_one_in: u32) -> Vec<([u8; 8], bool)> {
    let mut commands = Vec::new();
    for _ in 0..rng.usize(..200) {
        let [key, other] = [(); 2].map(|()| rng.u64(..600).to_le_bytes());
        match rng.u32(..odd_one_in) {
            0 => commands.push((key, false)),
            1 => commands.extend([(other, false), (key, true)]),
            2..10 => commands.push((key, true)),
            _ => commands.extend([(key, false), (key, true)]),
        }
    }
    commands
}

#[test]
fn answers_bits_and_refusals_are_those_of_single_commands() {
    let (mut rng, mut full, mut no_memory) = (fastrand::Rng::with_seed(1), 0, 0);
    for structure in STRUCTURES.into_iter().filter(|it| *it != Structure::Adopted) {
        let grows = structure != Structure::Of(maybed_filter::Kind::Recent);
        for (growth, spare_bytes) in [(0, 0), (2, 100), (2, 1 << 30)] {
            let growth = if grows { growth } else { 0 };
            let first = structure.create(200, 0.05, growth, &Budget::unlimited());
            let budget = || Budget::new(first.budget().used() + spare_bytes);
            let create = |()| structure.create(200, 0.05, growth, &budget());
            let [mut together, mut singly] = [(); 2].map(create);
            for round in 0..40 {
                let (now_ms, commands) =
                    (round * 60, commands(&mut rng, [20, 400][round as usize % 2]));
                let what =
                    [Change::Add, Change::Add, Change::AddNew, Change::Remove][rng.usize(..4)];
                let (mut expected, mut logged) = (vec![true], Effects::default());
                let result = commands.iter().try_for_each(|&(key, is_change)| {
                    if !is_change {
                        expected.extend(check(&singly, &[key], now_ms));
                        return Ok(());
                    }
                    let changed = change(&mut singly, what, &[key], now_ms);
                    expected.extend(changed.answers);
                    let index = logged.digests.len() as u32;
                    let layers = changed.effects.layers.into_iter();
                    logged.layers.extend(layers.map(|it| NewLayer { index, ..it }));
                    logged.digests.extend(changed.effects.digests);
                    changed.result
                });
                full += u32::from(result == Err(Refusal::Full));
                no_memory += u32::from(matches!(result, Err(Refusal::NoMemory(_))));

                let hasher = together.settings().hasher;
                let (digests, is_change): (Vec<_>, Vec<_>) =
                    commands.iter().map(|(key, is_change)| (hasher.digest(key), is_change)).unzip();
                let (mut answers, mut effects) = (vec![true], Effects::default());
                let keys = (&digests[..], &is_change[..]);
                let outcome =
                    together.change_among_checks(what, keys, now_ms, &mut answers, &mut effects);
                let place = format!("{structure:?}, growth {growth}, round {round}");
                assert_eq!((outcome, answers, effects), (Ok(result), expected, logged), "{place}");
                assert!(file_of(&together) == file_of(&singly), "{place}");
            }
        }
    }
    assert!(full > 50 && no_memory > 50, "only {full} and {no_memory} rounds were refused");
}
