//! `maybed migrate`: copies the Bloom filters of a running RedisBloom.
//!
//! A filter's keys cannot be read, so a copy that missed some cannot catch up. Each copy therefore
//! arrives in the loading state, where it answers Yes. Only when all are there is each source's
//! header read again, and the copy made ready if that is unchanged. Every new key changes it.

mod source;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::bail;
use maybed_client::ErrorCode;
use maybed_client::blocking::Client;
use maybed_filter::{Budget, FileHeader, Filter};
use maybed_protocol::{Options, escape_name};

use self::source::{BLOOM_TYPE, CUCKOO_TYPE, Source};
use crate::args::connect;
use crate::output::{print_line, remark};

#[derive(clap::Args)]
pub struct Args {
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]. The password can also be in REDISCLI_AUTH
    #[arg(value_name = "URL")]
    source: String,

    /// Copy only the keys that match this glob
    #[arg(default_value = "*")]
    pattern: OsString,

    /// Replace filters that already have these names, and lose the keys that only they have
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    server: connect::Args,
}

struct Migration<'a> {
    args: &'a Args,
    source: Source,
    server: Client,
    /// The destination's own, so that a filter which it would refuse is not fetched.
    budget: Budget,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let source = Source::connect(&args.source)?;
    let server = args.server.connect()?;
    let budget = Budget::new(server.stats()?.number("max_memory_bytes").unwrap_or(u64::MAX));
    let mut migration = Migration { args, source, server, budget };

    let mut skipped = BTreeMap::<String, u64>::new();
    let names = migration.source.bloom_filters(args.pattern.as_bytes(), |name, kind| {
        if kind == CUCKOO_TYPE {
            remark(format_args!("skipped {}: cuckoo filters cannot move", escape_name(name)));
        } else {
            *skipped.entry(escape_name(kind.as_bytes()).into_owned()).or_default() += 1;
        }
    })?;
    for (kind, count) in skipped {
        remark(format_args!("skipped the keys of type {kind}, which is not {BLOOM_TYPE}: {count}"));
    }

    let (mut copies, mut ready, mut failed) = (Vec::new(), 0, 0);
    let mut fail = |name: &[u8], error: anyhow::Error| {
        remark(format_args!("{}: {error:#}", escape_name(name)));
        failed += 1;
    };
    for name in &names {
        match migration.copy(name) {
            Ok(header) => copies.push((name, header)),
            Err(error)
                if migration.source.is_lost() || !migration.server.as_async().is_connected() =>
            {
                return Err(error.context("stopped, and the copies so far are still loading"));
            }
            Err(error) => fail(name, error.context("not copied")),
        }
    }
    for (name, header) in copies {
        match migration.confirm(name, &header) {
            Ok(()) => ready += 1,
            Err(error) => fail(name, error.context("left loading, so it answers Yes to every key")),
        }
    }
    let names_now = migration.source.bloom_filters(args.pattern.as_bytes(), |_, _| {})?;
    for name in names_now.difference(&names) {
        fail(name, anyhow::anyhow!("not copied: it was created meanwhile"));
    }
    if failed > 0 {
        bail!("filters that are ready: {ready}; that are not: {failed}");
    }
    Ok(print_line(format_args!("filters copied: {ready}"))?)
}

impl Migration<'_> {
    /// Returns the header that the source had before its bits were read.
    fn copy(&mut self, name: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (header, foreign, filter) = self.source.fetch(name, &self.budget)?;
        let prob = filter.settings().prob;
        let ttl = self.source.ttl(name)?;
        self.send(name, filter, ttl).map_err(|error| {
            match error.downcast_ref().and_then(maybed_client::Error::code) {
                Some(ErrorCode::Exists) => anyhow::anyhow!("it exists here; give --replace"),
                _ => error,
            }
        })?;
        if prob > foreign.prob {
            let (name, old) = (escape_name(name), foreign.prob);
            remark(format_args!(
                "{name}: prob is raised from {old} to {prob}, to leave room for keys"
            ));
        }
        Ok(header)
    }

    fn send(&self, name: &[u8], mut filter: Filter, ttl: Option<Duration>) -> anyhow::Result<()> {
        let mut piece = Vec::new();
        filter.freeze(b"");
        filter.read_frozen(&mut piece);
        let file_bytes = FileHeader::read(&mut &piece[..])?.file_bytes();
        let options = Options { loading: Some(true), ttl, ..Options::default() };
        let mut import =
            self.server.filter(name).import(file_bytes, self.args.replace, &options)?;
        while !piece.is_empty() {
            import.write_all(&piece)?;
            piece.clear();
            filter.read_frozen(&mut piece);
        }
        Ok(import.finish()?)
    }

    fn confirm(&mut self, name: &[u8], header: &[u8]) -> anyhow::Result<()> {
        if self.source.header(name)? != header {
            bail!("it changed meanwhile; stop its writers and migrate it again with --replace");
        }
        let copy = self.server.filter(name);
        match self.source.ttl(name)? {
            Some(ttl) => copy.expire(ttl)?,
            None => copy.persist()?,
        }
        Ok(copy.ready()?)
    }
}
