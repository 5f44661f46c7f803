//! The copy by itself, with updates made by hand.

use std::time::{Duration, Instant};

use maybed_filter::{
    Action, Budget, Change, ChangeRecord, Defaults, Effects, FileHeader, Filter, Settings,
};
use maybed_types::OptionError;

use crate::{CopyError, Reader, Update, Writer, steady_ns, write_record};

const MS: u64 = 1_000_000;

/// A server's filter, and a mirror of it.
struct Pair {
    filter: Filter,
    reader: Reader,
    writer: Writer,
}

impl Pair {
    fn new(options: &str) -> Self {
        let defaults = Defaults { capacity: 100, prob: 1e-8 };
        let settings = Settings::from_options(&options.parse().unwrap(), defaults, |_| {
            Ok::<_, OptionError>(())
        });
        Self::of(Filter::new(&settings.unwrap(), &Budget::unlimited()).unwrap())
    }

    fn of(filter: Filter) -> Self {
        let (reader, mut file) = (Reader::default(), Vec::new());
        filter.write_to(&[], &mut file).unwrap();
        let writer = Writer::load(&reader, &mut &file[..], u64::MAX).unwrap();
        Self { filter, reader, writer }
    }

    /// Adds a key to the server's filter, and returns the record.
    fn add(&mut self, key: &[u8], now_ms: u64) -> Vec<u8> {
        let Self { filter, .. } = self;
        let (mut effects, mut out) = (Effects::default(), Vec::new());
        filter
            .change(Change::Add, [key].into_iter(), now_ms, &mut Vec::new(), &mut effects)
            .unwrap();
        let record = ChangeRecord::new(Action::Change(Change::Add), now_ms, filter, &effects);
        write_record(&record, &effects, &mut out);
        out
    }

    fn send(&mut self, records: &[u8], lease_ms: u64, polled_ns: u64) -> Result<(), CopyError> {
        self.writer.apply(&Update { sequence: 1, lease_ms, now_ms: 0, records }, polled_ns)
    }

    /// Its answer, which every way of asking must agree on.
    fn ask(&self, key: &[u8], now_ns: u64) -> Option<bool> {
        let (answer, mut answers) = (self.reader.check(key, || now_ns), Vec::new());
        assert_eq!(self.reader.has_lease(now_ns), answer.is_some());
        assert_eq!(
            self.reader.check_many([key].into_iter(), now_ns, &mut answers),
            answer.is_some()
        );
        assert_eq!(answers, answer.as_slice());
        answer
    }
}

#[test]
fn a_lease_counts_from_the_poll_and_ends_a_twentieth_early() {
    let mut pair = Pair::new("");
    assert_eq!(pair.ask(b"a", 0), None);
    pair.send(&[], 200, 1000 * MS).unwrap();
    assert_eq!(
        [1190 * MS - 1, 1190 * MS].map(|now_ns| pair.ask(b"a", now_ns)),
        [Some(false), None]
    );
}

#[test]
fn an_update_without_a_lease_takes_the_last_one_away() {
    let mut pair = Pair::new("");
    for records in [Vec::new(), pair.add(b"a", 0)] {
        pair.send(&[], 200, 0).unwrap();
        pair.send(&records, 0, 100 * MS).unwrap();
        // This check read its clock before the poll was sent.
        assert_eq!(pair.ask(b"a", 50 * MS), None);
    }
}

#[test]
fn both_sides_get_every_update() {
    let (mut pair, keys) = (Pair::new("kind=cuckoo"), [b"a", b"b", b"c", b"d"]);
    for (last, key) in keys.iter().enumerate() {
        let record = pair.add(*key, 0);
        pair.send(&record, 200, 0).unwrap();
        assert_eq!(keys.map(|key| pair.ask(key, 0)), std::array::from_fn(|at| Some(at <= last)));
    }
}

#[test]
fn a_window_forgets_by_the_servers_time() {
    let mut pair = Pair::new("kind=window window=1s");
    let record = pair.add(b"a", 5000);
    for (records, now_ms, is_yes) in
        [(&record[..], 5000, true), (&[], 6000, true), (&[], 9000, false)]
    {
        pair.writer.apply(&Update { sequence: 1, lease_ms: 200, now_ms, records }, 0).unwrap();
        assert_eq!(pair.ask(b"a", 0), Some(is_yes), "at {now_ms}");
    }
}

#[test]
fn a_copy_that_has_missed_a_record_fails_and_ends_with_its_writer() {
    let mut pair = Pair::new("");
    pair.send(&[], 200, 0).unwrap();
    let (_missed, record) = (pair.add(b"a", 0), pair.add(b"b", 0));
    assert!(pair.send(&record, 200, 0).is_err());
    drop(pair.writer);
    assert_eq!(pair.reader.check(b"a", || 0), None);
}

#[test]
fn the_clock_counts_nanoseconds() {
    let (outer, began_ns) = (Instant::now(), steady_ns());
    std::thread::sleep(Duration::from_millis(2));
    let took = Duration::from_nanos(steady_ns() - began_ns);
    assert!((Duration::from_millis(2)..=outer.elapsed()).contains(&took), "{took:?}");
    #[cfg(target_os = "linux")]
    {
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
        let seconds: f64 = uptime.split(' ').next().unwrap().parse().unwrap();
        assert!(
            steady_ns() as f64 / 1e9 >= seconds,
            "it must count the time asleep, as uptime does"
        );
    }
}

#[test]
fn a_copy_of_an_adopted_filter_answers_as_that_does() {
    let mut file = &include_bytes!("../../filter/tests/files/adopted.v1")[..];
    let filter = FileHeader::read(&mut file).unwrap().load(&mut file, &Budget::unlimited());
    let mut pair = Pair::of(filter.unwrap());
    let record = pair.add(b"added", 0);
    pair.send(&record, 200, 0).unwrap();
    assert_eq!([b"added", b"other"].map(|key| pair.ask(key, 0)), [Some(true), Some(false)]);
}
