//! The least that a server must do for an add besides logging it: decode the command, find its
//! filter, hash its key and change the bits. There are no locks, records, counters or replies.

use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;
use maybed_filter::{Budget, Change, Defaults, Digest, Effects, Filter, Settings};
use maybed_protocol::{Decoder, KeyOp, OptionError, Options, Request, is_same_name};

use crate::requests::RequestGenerator;

/// This many filters' lines are fetched together.
const FILTERS_AT_ONCE: usize = 32;

/// Filters like those of a server, and one connection's way to them.
pub struct BareFilters {
    decoder: Decoder,
    input: Vec<u8>,
    filters: Filters,
}

#[derive(Default)]
struct Filters {
    by_name: HashMap<Vec<u8>, usize>,
    all: Vec<Filter>,
    /// Neighbouring keys of one filter: its index, and where they end in `digests`.
    runs: Vec<(usize, usize)>,
    digests: Vec<Digest>,
    is_add: Vec<bool>,
    answers: Vec<bool>,
    effects: Effects,
}

impl BareFilters {
    /// They get as many keys as the server's were loaded with.
    pub fn like(RequestGenerator { target, names, size }: &RequestGenerator) -> Result<Self> {
        let mut options = Options::default();
        target.options.iter().try_for_each(|word| options.set(word))?;
        let defaults = Defaults { capacity: size.capacity, prob: size.prob };
        let settings = Settings::from_options(&options, defaults, |secret| {
            fastrand::fill(secret);
            Ok::<_, OptionError>(())
        })?;
        let mut filters = Filters::default();
        for (index, name) in names.iter().enumerate() {
            let mut filter = Filter::new(&settings, &Budget::unlimited())?;
            let keys = Vec::from_iter((0..size.loaded_keys / size.filters).map(u64::to_le_bytes));
            let keys = keys.iter().map(|key| &key[..]);
            filter.change(Change::Add, keys, 0, &mut Vec::new(), &mut Effects::default())?;
            filters.all.push(filter);
            filters.by_name.insert(name.clone().into(), index);
        }
        Ok(Self { decoder: Decoder::new(0, usize::MAX), input: Vec::new(), filters })
    }

    /// Begins another connection.
    pub fn reconnect(&mut self, greeting: &[u8]) -> Result<()> {
        (self.decoder, self.input) = (Decoder::new(0, usize::MAX), Vec::new());
        self.execute(greeting)
    }

    /// Carries out the commands that `bytes` complete.
    pub fn execute(&mut self, bytes: &[u8]) -> Result<()> {
        self.input.extend_from_slice(bytes);
        let (mut start, malformed) = (0, |_| anyhow!("a command is malformed"));
        while let Some(frame) = self.decoder.decode(&self.input[start..]).map_err(malformed)? {
            match &frame.request {
                Request::Batch(requests) => self.filters.execute(requests)?,
                request @ Request::Keys(_) => {
                    self.filters.execute(std::slice::from_ref(request))?
                }
                _ => {}
            }
            start += frame.consumed;
        }
        self.input.drain(..start);
        Ok(())
    }
}

impl Filters {
    fn execute(&mut self, requests: &[Request]) -> Result<()> {
        let (mut name, mut index) = (None, 0);
        for request in requests {
            let Request::Keys(request) = request else { bail!("a command has no keys") };
            if !name.replace(request.name).is_some_and(|last| is_same_name(last, request.name)) {
                if self.runs.len() == FILTERS_AT_ONCE {
                    self.apply()?;
                }
                index = *self.by_name.get(request.name).context("a filter is unknown")?;
                self.runs.push((index, 0));
            }
            let filter = &self.all[index];
            filter.prefetch_shape();
            for key in request.keys.iter() {
                self.digests.push(filter.settings().hasher.digest(key));
                self.is_add.push(request.op != KeyOp::Check);
            }
            self.runs.last_mut().into_iter().for_each(|(_, end)| *end = self.digests.len());
        }
        self.apply()
    }

    fn apply(&mut self) -> Result<()> {
        let Self { all, runs, digests, is_add, answers, effects, .. } = self;
        runs.iter().for_each(|&(index, end)| all[index].prefetch(digests[end - 1]));
        let mut start = 0;
        for (index, end) in runs.drain(..) {
            let keys = (&digests[start..end], &is_add[start..end]);
            all[index].change_among_checks(Change::Add, keys, 0, answers, effects)??;
            start = end;
        }
        digests.clear();
        is_add.clear();
        answers.clear();
        effects.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{DEDUPE, Dataset, DatasetSize, PIPELINE};

    #[test]
    fn every_key_reaches_its_filter_however_the_input_is_cut() {
        let (target, names) =
            ("resp://unused".parse().unwrap(), Vec::from_iter((10..60).map(|it| it.to_string())));
        for (filters, pattern) in [(1, PIPELINE), (1, DEDUPE), (50, PIPELINE)] {
            let size = DatasetSize { filters, ..Dataset::MostlyEmpty.size(100_000, 1.0) };
            let generator =
                RequestGenerator { target: &target, names: &names[..filters as usize], size };
            let mut bare = BareFilters::like(&generator).unwrap();
            generator
                .adds(0..2000, pattern)
                .bytes
                .chunks(7001)
                .for_each(|it| bare.execute(it).unwrap());
            for number in 0..2000 {
                let filter = &bare.filters.all[(number % filters) as usize];
                assert_eq!(filter.count(&generator.key(number), 0), 1, "key {number}");
            }
        }
    }
}
