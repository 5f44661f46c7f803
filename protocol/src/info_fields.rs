//! A filter's description as the `word value` lines of `info`.

use std::str::FromStr;

use crate::{Counters, Error, ErrorCode, FilterInfo};

/// The `sync` of a filter whose keys are never saved.
const NEVER_SYNCED: &str = "none";

impl FilterInfo {
    /// bloomd's thirteen fields in its order, then ours, then the details.
    pub fn to_fields(&self) -> Vec<(String, String)> {
        let counters = &self.counters;
        let fields = [
            ("capacity", self.capacity.to_string()),
            ("checks", counters.check_hits.saturating_add(counters.check_misses).to_string()),
            ("check_hits", counters.check_hits.to_string()),
            ("check_misses", counters.check_misses.to_string()),
            ("in_memory", u8::from(self.loaded).to_string()),
            ("page_ins", counters.page_ins.to_string()),
            ("page_outs", counters.page_outs.to_string()),
            ("probability", format!("{:.6}", self.prob)),
            ("sets", counters.set_hits.saturating_add(counters.set_misses).to_string()),
            ("set_hits", counters.set_hits.to_string()),
            ("set_misses", counters.set_misses.to_string()),
            ("size", self.size.to_string()),
            ("storage", self.bytes.to_string()),
            ("prob", self.prob.to_string()),
            ("kind", self.kind.to_string()),
            ("state", self.state.to_string()),
            ("layers", self.layers.to_string()),
            ("fill", format!("{:?}", self.fill)),
            // The debug form has an exponent where the plain one would have dozens of zeros.
            ("rate", format!("{:?}", self.rate)),
            ("grow", self.grow.to_string()),
            ("sync", self.sync.map_or(NEVER_SYNCED.to_owned(), |sync| sync.to_string())),
        ];
        let fields = fields.into_iter().map(|(word, value)| (word.to_owned(), value));
        fields.chain(self.details.iter().cloned()).collect()
    }

    /// The inverse of [`to_fields`](Self::to_fields). Unknown fields become details.
    pub fn from_fields(mut fields: Vec<(String, String)>) -> Result<Self, Error> {
        fields.retain(|(word, _)| !matches!(word.as_str(), "checks" | "sets" | "probability"));
        let rest = &mut fields;
        Ok(Self {
            kind: take(rest, "kind")?,
            state: take(rest, "state")?,
            capacity: take(rest, "capacity")?,
            size: take(rest, "size")?,
            prob: take(rest, "prob")?,
            rate: take(rest, "rate")?,
            fill: take(rest, "fill")?,
            bytes: take(rest, "storage")?,
            layers: take(rest, "layers")?,
            grow: take(rest, "grow")?,
            loaded: take::<u8>(rest, "in_memory")? != 0,
            sync: match take::<String>(rest, "sync")?.as_str() {
                NEVER_SYNCED => None,
                sync => Some(sync.parse()?),
            },
            counters: Counters {
                check_hits: take(rest, "check_hits")?,
                check_misses: take(rest, "check_misses")?,
                set_hits: take(rest, "set_hits")?,
                set_misses: take(rest, "set_misses")?,
                page_ins: take(rest, "page_ins")?,
                page_outs: take(rest, "page_outs")?,
            },
            details: fields,
        })
    }

    /// The value of one of the [`details`](Self::details).
    pub fn detail(&self, word: &str) -> Option<&str> {
        self.details.iter().find(|(name, _)| name == word).map(|(_, value)| value.as_str())
    }
}

fn take<T: FromStr>(fields: &mut Vec<(String, String)>, word: &str) -> Result<T, Error> {
    let index = fields.iter().position(|(name, _)| name == word);
    index.and_then(|index| fields.remove(index).1.parse().ok()).ok_or_else(|| {
        Error::new(ErrorCode::Malformed, format!("The filter's info lacks a valid {word}"))
    })
}
