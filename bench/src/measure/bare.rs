//! The least that a server must do for a write besides logging it: decode the command, find its
//! filter, and change that. There are no locks, records, counters or replies.

use anyhow::{Context, Result, anyhow};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use maybed_filter::{Budget, Change, Defaults, Digest, Effects, Filter, Settings};
use maybed_protocol::{
    Decoder, Expiry, IfMissing, KeyOp, KeyRequest, OptionError, Options, Request, is_same_name,
};

use crate::requests::RequestGenerator;

/// This many filters' lines are fetched together.
const FILTERS_AT_ONCE: usize = 32;

/// Filters like those of a server.
pub struct BareFilters {
    by_name: IndexMap<Vec<u8>, (Filter, Option<Expiry>), RandomState>,
    defaults: Defaults,
    budget: Budget,
    /// Neighbouring keys of one filter: its index, and where they end in `digests`.
    runs: Vec<(usize, usize)>,
    digests: Vec<Digest>,
    is_add: Vec<bool>,
    answers: Vec<bool>,
    effects: Effects,
}

/// One connection's way to them.
pub struct BareConnection {
    decoder: Decoder,
    input: Vec<u8>,
}

impl BareConnection {
    pub fn new(greeting: &[u8]) -> Self {
        Self { decoder: Decoder::new(0, usize::MAX), input: greeting.to_vec() }
    }

    /// Carries out the commands that `bytes` complete, except for the last few keys.
    pub fn execute(&mut self, bytes: &[u8], filters: &mut BareFilters) -> Result<()> {
        self.input.extend_from_slice(bytes);
        let (mut start, malformed) = (0, |_| anyhow!("a command is malformed"));
        while let Some(frame) = self.decoder.decode(&self.input[start..]).map_err(malformed)? {
            match &frame.request {
                Request::Batch(requests) => filters.execute(requests)?,
                request => filters.execute(std::slice::from_ref(request))?,
            }
            start += frame.consumed;
        }
        self.input.drain(..start);
        // Lone keys wait for those of other connections, so that their cache misses overlap.
        if filters.digests.len() < FILTERS_AT_ONCE { Ok(()) } else { filters.apply() }
    }
}

impl BareFilters {
    /// They get as many keys as the server's were loaded with.
    pub fn like(RequestGenerator { target, names, size }: &RequestGenerator) -> Result<Self> {
        let mut options = Options::default();
        target.options.iter().try_for_each(|word| options.set(word))?;
        let defaults = Defaults { capacity: size.capacity, prob: size.prob };
        let (by_name, runs, digests, is_add, answers, effects) = Default::default();
        let budget = Budget::unlimited();
        let mut filters =
            Self { by_name, defaults, budget, runs, digests, is_add, answers, effects };
        for name in *names {
            let index = filters.create(name.as_bytes(), &options)?;
            let keys = Vec::from_iter((0..size.loaded_keys / size.filters).map(u64::to_le_bytes));
            let (filter, keys) = (&mut filters.by_name[index].0, keys.iter().map(|key| &key[..]));
            filter.change(Change::Add, keys, 0, &mut Vec::new(), &mut Effects::default())?;
        }
        Ok(filters)
    }

    fn create(&mut self, name: &[u8], options: &Options) -> Result<usize> {
        let settings = Settings::from_options(options, self.defaults, |secret| {
            fastrand::fill(secret);
            Ok::<_, OptionError>(())
        })?;
        let filter = Filter::new(&settings, &self.budget)?;
        Ok(self.by_name.insert_full(name.into(), (filter, None)).0)
    }

    fn execute(&mut self, requests: &[Request]) -> Result<()> {
        let (mut name, mut index) = (None, 0);
        for request in requests {
            let Request::Keys(request) = request else { return self.change_filter(request) };
            if !name.replace(request.name).is_some_and(|last| is_same_name(last, request.name)) {
                index = self.begin_run(request)?;
            }
            let (filter, _) = &self.by_name[index];
            filter.prefetch_shape();
            for key in request.keys.iter() {
                self.digests.push(filter.settings().hasher.digest(key));
                self.is_add.push(request.op != KeyOp::Check);
            }
            self.runs.last_mut().into_iter().for_each(|(_, end)| *end = self.digests.len());
        }
        Ok(())
    }

    /// Returns the index of the request's filter.
    fn begin_run(&mut self, request: &KeyRequest) -> Result<usize> {
        if self.runs.len() == FILTERS_AT_ONCE {
            self.apply()?;
        }
        let index = match (self.by_name.get_index_of(request.name), &request.if_missing) {
            (None, IfMissing::CreateDefault(family)) => {
                self.create(request.name, &Options::redis_defaults(*family))?
            }
            (index, _) => index.context("a filter is unknown")?,
        };
        self.runs.push((index, 0));
        Ok(index)
    }

    fn change_filter(&mut self, request: &Request) -> Result<()> {
        match *request {
            Request::Expire { name, expiry, .. } => {
                self.by_name.get_mut(name).context("a filter is unknown")?.1 = Some(expiry);
            }
            Request::DropExisting { names } => {
                self.apply()?;
                names.iter().for_each(|name| drop(self.by_name.swap_remove(name)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds the keys that are waiting.
    pub fn apply(&mut self) -> Result<()> {
        let Self { by_name, runs, digests, is_add, answers, effects, .. } = self;
        runs.iter().for_each(|&(index, end)| by_name[index].0.prefetch(digests[end - 1]));
        let mut start = 0;
        for (index, end) in runs.drain(..) {
            let keys = (&digests[start..end], &is_add[start..end]);
            by_name[index].0.change_among_checks(Change::Add, keys, 0, answers, effects)??;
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
    use crate::workload::{DEDUPE, Dataset, DatasetSize, PIPELINE, SendPattern, Shape};

    #[test]
    fn every_command_reaches_its_filter_however_the_input_is_cut() {
        let (target, names) =
            ("resp://unused".parse().unwrap(), Vec::from_iter((10..60).map(|it| it.to_string())));
        let [expiring, dropping] = [Shape::AddThenExpire, Shape::CreateThenDrop]
            .map(|shape| SendPattern { shape, ..DEDUPE });
        for (filters, pattern) in
            [(1, PIPELINE), (1, DEDUPE), (50, PIPELINE), (50, expiring), (50, dropping)]
        {
            let size = DatasetSize { filters, ..Dataset::MostlyEmpty.size(100_000, 1.0) };
            let generator =
                RequestGenerator { target: &target, names: &names[..filters as usize], size };
            let (mut bare, mut connection) =
                (BareFilters::like(&generator).unwrap(), BareConnection::new(b""));
            for piece in generator.adds(0..2000, pattern).bytes.chunks(7001) {
                connection.execute(piece, &mut bare).unwrap();
            }
            bare.apply().unwrap();
            assert_eq!(bare.by_name.len(), filters as usize);
            for number in 0..2000 {
                let (filter, expiry) = &bare.by_name[(number % filters) as usize];
                let count = filter.count(&generator.key(number), 0);
                assert_eq!(
                    (count == 1, expiry.is_some()),
                    (pattern != dropping, pattern == expiring)
                );
            }
        }
    }
}
