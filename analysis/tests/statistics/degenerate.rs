//! Input with little or nothing in it gives a clear error or finite numbers.

use maybed_analysis::*;

fn answers(rows: &[(&str, &[bool])]) -> Answers {
    let mut answers = Answers::new(rows.first().map_or(1, |(_, yes)| yes.len()));
    for (name, yes) in rows {
        answers.push(Filter::new(*name, 0.1, None).unwrap(), yes.iter().copied()).unwrap();
    }
    answers
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "{message}");
}

#[test]
fn unusable_filters_are_named() {
    assert_refused(Filter::new("ann", 0.0, Some(0)), "\"ann\" is empty");
    assert_refused(Filter::new("ann", 1.0, Some(9)), "\"ann\" is saturated");
    assert_refused(Filter::new("ann", f64::NAN, None), "from 0 to 1");
    assert_refused(Chance::new(&[]), "no filters");
    assert_refused(Chance::new(&[1.0, 0.999]), "saturated");
    assert_refused(cluster(&answers(&[]), None), "no filters");
    let (both, one) = (answers(&[("ann", &[true]), ("bo", &[true])]), answers(&[("bo", &[true])]));
    assert_refused(recommend(&one, &both, Discount::On), "\"ann\" is missing");
    assert_refused(correlate(&one), "not 1");
}

#[test]
fn questions_about_nothing_are_refused() {
    let (none, some) = (answers(&[("ann", &[])]), answers(&[("ann", &[false, false])]));
    assert_refused(recommend(&none, &some, Discount::On), "history has no keys");
    assert_refused(recommend(&some, &none, Discount::On), "no keys to ask");
    assert_refused(recommend(&some, &some, Discount::On), "no filter holds more of the history");
    assert_refused(related(&[false], &some), "no filter answers Yes");
    assert_refused(related(&[true, true], &some), "expected 1 answers");
    assert_refused(cluster(&some, Some(0)), "number of clusters");
    let ann = Filter::new("ann", 0.1, None).unwrap();
    assert_refused(audit(&ann, 0, 0, 0.05), "no keys");
    assert_refused(audit(&ann, 1, 2, 0.05), "more than");
    assert_refused(Answers::new(1).push(ann, [true; 65]), "got 65");
    assert_refused(HitCounts { checks: 5, hits: 1, rate: 0.1 }.prior(), "too few");
    let costs = Costs { needless_lookup: f64::INFINITY, missed_member: 1.0, check: 0.0 };
    assert_refused(advise(0.5, 0.1, costs), "needless lookup");
}

#[test]
fn extreme_input_never_gives_nan_or_infinity() {
    let mut random = fastrand::Rng::with_seed(1);
    let extremes = [0.0, 5e-324, 1e-17, 0.5, 0.989, 1.0];
    for round in 0..3000 {
        let rates: Vec<f64> =
            (0..random.usize(1..5)).map(|_| extremes[random.usize(..5)]).collect();
        let [history, candidates] = [(); 2].map(|()| {
            let mut answers = Answers::new(random.usize(1..20));
            for &rate in &rates {
                let share = extremes[random.usize(..6)];
                let yes = (0..answers.key_count()).map(|_| random.f64() < share);
                answers.push(Filter::new("f", rate, None).unwrap(), yes).unwrap();
            }
            answers
        });
        let key: Vec<bool> = history.for_key(0).collect();
        let [a, b, c, d, e] = [(); 5].map(|()| extremes[random.usize(..6)]);
        let (checks, hits) = (200, (200.0 * a) as u64);
        let counts = HitCounts { checks, hits, rate: b };
        let results = format!(
            "{:?}",
            (
                Chance::new(&rates).unwrap().interpret(&key),
                recommend(&history, &candidates, Discount::On),
                related(&key, &candidates),
                correlate(&candidates).map(|all| all.pairs().collect::<Vec<_>>()),
                [None, Some(3)].map(|count| cluster(&candidates, count)),
                audit(&history.filters()[0], checks, hits, b),
                advise(a, b, Costs { needless_lookup: c, missed_member: d, check: e }),
                (counts.prior(), counts.precision()),
            )
        );
        assert!(!results.contains("NaN") && !results.contains("inf"), "round {round}: {results}");
    }
}
