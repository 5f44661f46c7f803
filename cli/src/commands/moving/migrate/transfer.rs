//! Copies one filter.
//!
//! A filter's keys cannot be read, so a copy that missed some cannot catch up. Each copy therefore
//! arrives in the loading state, where it answers Yes. It is made ready later, and only if the
//! source's header is unchanged. Every new key changes that header. On another maybed, the
//! filter's counts stand for it.

use std::io::Write;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use maybed_client::blocking::{Client, Import};
use maybed_client::{ErrorCode, FilterInfo};
use maybed_filter::{Budget, FileHeader, Filter};
use maybed_protocol::{Options, State, escape_name};

use super::from_maybed::{self, Export};
use super::node::{FilterType, Node, dump_error};
use crate::output::remark;

const EXISTS: &str = "it exists here, and may lack the source's keys; give --replace";

/// The maybed server that receives the filters.
pub struct Destination {
    server: Client,
    /// The server's own limit, so that a filter which it would refuse is not fetched.
    budget: Budget,
    replaces: bool,
    /// Whether it also replaces a filter that has more keys than its source.
    forces: bool,
}

impl Destination {
    pub fn new(server: Client, replaces: bool, forces: bool) -> anyhow::Result<Self> {
        let budget = Budget::new(server.stats()?.number("max_memory_bytes").unwrap_or(u64::MAX));
        Ok(Self { server, budget, replaces, forces })
    }

    pub fn is_connected(&self) -> bool {
        self.server.as_async().is_connected()
    }

    /// Checks what can be checked without fetching the filter's bits, and returns their size.
    pub fn check_copy(
        &self,
        node: &mut Node,
        name: &[u8],
        filter_type: FilterType,
    ) -> anyhow::Result<u64> {
        let here = self.info(name)?.map(|info| info.size);
        ensure!(self.replaces || here.is_none(), EXISTS);
        let (there, size_bytes) = if filter_type == FilterType::Maybed {
            self.require_other_server(node)?;
            from_maybed::info(node, name).map(|info| (info.size, info.bytes))?
        } else {
            let source = node.describe(name)?;
            let sizes = source.layers.iter().map(|layer| layer.size);
            (sizes.fold(0, u64::saturating_add), source.bytes())
        };
        let here = here.unwrap_or(0);
        // This is how a second run looks once clients have moved.
        ensure!(
            self.forces || here <= there,
            "it has {here} keys here and {there} in Redis; give --force to lose the others"
        );
        self.budget.reserve(size_bytes).map_err(|short| dump_error(short.into()))?;
        Ok(size_bytes)
    }

    /// Leaves a copy in the loading state. Returns the source's header from before its bits were read.
    pub fn copy(
        &self,
        node: &mut Node,
        name: &[u8],
        filter_type: FilterType,
    ) -> anyhow::Result<Vec<u8>> {
        if filter_type == FilterType::Maybed {
            let (mark, ttl) = (from_maybed::mark(node, name)?, node.ttl(name)?);
            let export = Export::begin(node, name)?;
            let mut import = self.begin_import(name, export.size_bytes, ttl)?;
            export.copy_to(node, &mut import)?;
            import.finish()?;
            return Ok(mark);
        }
        let (header, foreign, filter) = node.fetch(name, &self.budget)?;
        let prob = filter.settings().prob;
        self.import(name, filter, node.ttl(name)?)?;
        if prob > foreign.prob {
            let (name, old) = (escape_name(name), foreign.prob);
            remark(format_args!(
                "{name}: prob is raised from {old} to {prob}, to leave room for keys"
            ));
        }
        Ok(header)
    }

    /// Makes the copy ready if its source still has this header.
    pub fn make_ready(
        &self,
        node: &mut Node,
        name: &[u8],
        filter_type: FilterType,
        header: &[u8],
    ) -> anyhow::Result<()> {
        let now = match filter_type {
            FilterType::Maybed => from_maybed::mark(node, name)?,
            _ => node.header(name)?,
        };
        if now != header {
            bail!("it changed meanwhile; stop its writers and migrate it again with --replace");
        }
        let copy = self.server.filter(name);
        match node.ttl(name)? {
            Some(ttl) => copy.expire(ttl)?,
            None => copy.persist()?,
        }
        Ok(copy.ready()?)
    }

    /// For a filter that cannot be copied: fails unless it has been loaded here from its keys.
    pub fn check_loaded_from_keys(
        &self,
        node: &mut Node,
        name: &[u8],
        filter_type: FilterType,
    ) -> anyhow::Result<()> {
        let cause = match filter_type {
            FilterType::Cuckoo => "cuckoo filters cannot move",
            _ => "only RedisBloom's Bloom filters can move, and not Valkey's or another module's",
        };
        let Some(here) = self.info(name)?.filter(|info| info.state == State::Ready) else {
            bail!("{cause}; load it from its keys with `maybed load`, or leave it out of PATTERN");
        };
        // A client that moved early may have created it here with a few adds. The counts need not
        // be equal, since repeats and false positives differ.
        let there = node.key_count(name, filter_type)?;
        ensure!(
            here.size >= there.div_ceil(2),
            "{cause}, and the filter of that name here has {} keys where Redis has {there}; \
             load its keys with `maybed load`, or leave it out of PATTERN",
            here.size
        );
        Ok(())
    }

    fn info(&self, name: &[u8]) -> anyhow::Result<Option<FilterInfo>> {
        match self.server.filter(name).info() {
            Err(error) if error.code() == Some(ErrorCode::NoSuchFilter) => Ok(None),
            info => Ok(Some(info?)),
        }
    }

    /// A filter that replaced itself would lose the keys that came meanwhile.
    fn require_other_server(&self, node: &mut Node) -> anyhow::Result<()> {
        let (here, there) = (self.server.stats()?, from_maybed::stats(node)?);
        let is_shared = |id| there.get(id).is_some_and(|there| here.get(id) == Some(there));
        ensure!(!is_shared("run_id") && !is_shared("group_id"), "the source is this server");
        Ok(())
    }

    fn begin_import(
        &self,
        name: &[u8],
        bytes: u64,
        ttl: Option<Duration>,
    ) -> anyhow::Result<Import> {
        let options = Options { loading: Some(true), ttl, ..Options::default() };
        let begun = self.server.filter(name).import(bytes, self.replaces, &options);
        begun.map_err(|error| match error.code() {
            Some(ErrorCode::Exists) => anyhow!(EXISTS),
            _ => error.into(),
        })
    }

    fn import(&self, name: &[u8], mut filter: Filter, ttl: Option<Duration>) -> anyhow::Result<()> {
        let mut piece = Vec::new();
        filter.freeze(b"");
        filter.read_frozen(&mut piece);
        let file_bytes = FileHeader::read(&mut &piece[..])?.file_bytes();
        let mut import = self.begin_import(name, file_bytes, ttl)?;
        while !piece.is_empty() {
            import.write_all(&piece)?;
            piece.clear();
            filter.read_frozen(&mut piece);
        }
        Ok(import.finish()?)
    }
}
