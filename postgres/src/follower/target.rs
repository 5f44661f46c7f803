//! The filter's side.

use std::num::NonZeroU64;
use std::time::Duration;

use maybed_client::{ErrorCode, Filter, FilterInfo, Kind, Options, SyncMode};
use maybed_protocol::{format_duration, name_in_slot_of};

use crate::error::{Error, Result};

const COPY_MARK: &str = ".follow-";

#[derive(Clone, Copy)]
pub struct Target<'a>(pub &'a Filter);

pub fn number(info: &FilterInfo, field: &str) -> Option<u64> {
    info.detail(field)?.parse().ok()
}

/// What a follower has stored with `set_position`.
pub fn position(info: &FilterInfo) -> u64 {
    number(info, "position").unwrap_or(0)
}

/// Whether a follower has had the filter.
pub fn is_followed(info: &FilterInfo) -> bool {
    number(info, "tag").or(number(info, "clock_ms")).is_some()
}

/// Whether the filter is not as the options ask.
pub fn lacks(info: &FilterInfo, options: &Options) -> bool {
    let differs =
        |field, wanted: Option<String>| wanted.is_some_and(|w| info.detail(field) != Some(&w));
    options.capacity.is_some_and(|capacity| info.capacity < capacity)
        || options.prob.is_some_and(|prob| prob != info.prob)
        || differs("hash", options.hash.map(|hash| hash.to_string()))
        || differs("mirror", options.mirror.filter(|lease| !lease.is_zero()).map(format_duration))
}

impl Target<'_> {
    /// `None` if there is no filter.
    pub async fn info(self) -> Result<Option<FilterInfo>> {
        match self.0.info().await {
            // A repair may have lost it, which making it anew mends.
            Err(error)
                if matches!(error.code(), Some(ErrorCode::NoSuchFilter | ErrorCode::Damaged)) =>
            {
                Ok(None)
            }
            info => Ok(Some(info?)),
        }
    }

    /// Lets it say No for a time that began at `since_ms` on the server's clock.
    pub async fn vouch(self, time: Duration, since_ms: u64, tag: NonZeroU64) -> Result<()> {
        self.command(
            "ready",
            [
                format!("for={}", format_duration(time)),
                format!("since={since_ms}"),
                format!("tag={tag}"),
            ],
        )
        .await
    }

    /// Stores its position.
    pub async fn set_position(self, from: u64, to: u64) -> Result<()> {
        match self.command("position", [from, to].map(|position| position.to_string())).await {
            Err(Error::Maybed(error)) if error.code() == Some(ErrorCode::Conflict) => {
                Err(Error::OtherPosition)
            }
            outcome => outcome,
        }
    }

    /// Makes it answer Yes until it is vouched for again.
    pub async fn lapse(self) -> Result<()> {
        self.command("ready", ["for=1ms", "since=0"].map(str::to_owned)).await
    }

    /// Makes it answer Yes until it has had a new copy.
    pub async fn invalidate(self) -> Result<()> {
        self.0.unready().await?;
        self.lapse().await
    }

    /// Leaves it loading for good, unless no follower has had it.
    pub async fn release(self) -> Result<()> {
        if self.info().await?.as_ref().is_some_and(is_followed) {
            self.cancel_rebuild().await?;
            self.0.unready().await?;
        }
        Ok(())
    }

    /// Makes an empty filter that answers Yes.
    pub async fn create(self, options: &Options, tag: NonZeroU64) -> Result<()> {
        let loading = Options { loading: Some(true), ..fit_options(&small(options), tag) };
        self.0.client().create(self.0.name(), &loading).await?;
        self.lapse().await
    }

    /// Replaces the filter with an empty one that answers Yes. The old one may be damaged or full,
    /// and so refuse the stream's keys.
    pub async fn clear(self, options: &Options, tag: NonZeroU64) -> Result<()> {
        Ok(self.begin_rebuild(&small(options), tag).await?.force_promote().await?)
    }

    /// Its name is new each time, so that a follower that has stalled cannot promote another's copy.
    pub async fn begin_rebuild(self, options: &Options, tag: NonZeroU64) -> Result<Filter> {
        self.cancel_rebuild().await?;
        let name = name_in_slot_of(self.0.name(), &format!("{COPY_MARK}{:08x}", fastrand::u32(..)));
        Ok(self.0.rebuild(name, &fit_options(options, tag)).await?)
    }

    /// Drops the copy that an earlier follower left unfinished.
    pub async fn cancel_rebuild(self) -> Result<()> {
        let Some(shown) =
            self.info().await?.and_then(|info| info.detail("rebuild_into").map(str::to_owned))
        else {
            return Ok(());
        };
        // `info` shows a name escaped, so its own bytes come from the list.
        for row in self.0.client().list([self.0.name(), COPY_MARK.as_bytes()].concat()).await? {
            if maybed_protocol::escape_name(&row.name) == shown {
                self.0.client().filter(row.name).delete().await?;
            }
        }
        Ok(())
    }

    async fn command<const N: usize>(self, name: &str, options: [String; N]) -> Result<()> {
        let words = [name.as_bytes(), self.0.name()]
            .into_iter()
            .chain(options.iter().map(String::as_bytes));
        Ok(self.0.client().command(words.collect::<Vec<_>>()).await.map(drop)?)
    }
}

fn small(options: &Options) -> Options {
    Options { capacity: Some(1000), ..options.clone() }
}

/// A filter that keeps every key, and never refuses one.
fn fit_options(options: &Options, tag: NonZeroU64) -> Options {
    Options {
        kind: Some(Kind::Bloom),
        grow: Some(options.grow.unwrap_or(2)),
        in_memory: Some(false),
        sync: Some(SyncMode::Disk),
        tag: Some(tag),
        ..options.clone()
    }
}
