//! Reads the filters of a source that is itself a maybed, whose exports carry every kind.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, ensure};
use maybed_protocol::{FilterInfo, State};
use redis::{FromRedisValue, ToRedisArgs};

use super::node::Node;

pub struct Export {
    transfer: u64,
    pub size_bytes: u64,
}

/// The figures of a filter that has all its keys.
pub fn info(node: &mut Node, name: &[u8]) -> anyhow::Result<FilterInfo> {
    let info = FilterInfo::from_fields(call(node, ("info", name))?)?;
    ensure!(info.state == State::Ready, "it is {} there", info.state);
    Ok(info)
}

/// Figures of which every new key changes one.
pub fn mark(node: &mut Node, name: &[u8]) -> anyhow::Result<Vec<u8>> {
    let info = info(node, name)?;
    Ok(format!("{} {} {:?}", info.size, info.counters.set_hits, info.detail("removed")).into())
}

pub fn stats(node: &mut Node) -> anyhow::Result<HashMap<String, String>> {
    call(node, "stats")
}

impl Export {
    pub fn begin(node: &mut Node, name: &[u8]) -> anyhow::Result<Self> {
        let fields: HashMap<String, u64> = call(node, ("export", name))?;
        let field = |name| fields.get(name).copied().context("its export did not begin");
        Ok(Self { transfer: field("transfer")?, size_bytes: field("bytes")? })
    }

    pub fn copy_to(self, node: &mut Node, out: &mut impl Write) -> anyhow::Result<()> {
        let mut offset = 0;
        while offset < self.size_bytes {
            let piece: Vec<u8> = call(node, ("export-read", self.transfer, offset))?;
            ensure!(!piece.is_empty(), "its export is cut short");
            out.write_all(&piece)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }
}

fn call<T: FromRedisValue>(node: &mut Node, words: impl ToRedisArgs) -> anyhow::Result<T> {
    node.ask(|redis| redis::cmd("MAYBED").arg(words).query(redis))
}
