//! The calls that are about one filter.

use std::sync::Arc;
use std::time::Duration;

use maybed_protocol::{KeyOp, format_duration};

use super::batch;
use crate::{Batch, Client, Error, FilterInfo, Options, Reply, Result, Ttl};

/// A filter's name on a server. Clones are cheap. A filter that does not exist gives an error,
/// never `false`.
#[derive(Clone, Debug)]
pub struct Filter {
    client: Client,
    name: Arc<[u8]>,
}

impl Filter {
    /// Whether the key may be present. `false` is certain.
    pub async fn check(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        batch::one(&self.client, KeyOp::Check, &self.name, key.as_ref()).await
    }

    /// Adds a key, and tells whether it was new. Once this returns, the add is acknowledged.
    pub async fn add(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        batch::one(&self.client, KeyOp::Add, &self.name, key.as_ref()).await
    }

    /// Adds a key unless it seems present, and tells whether it did. It differs from
    /// [`add`](Self::add) on cuckoo and counting filters, where every add counts.
    pub async fn add_new(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        batch::one(&self.client, KeyOp::AddNew, &self.name, key.as_ref()).await
    }

    /// Removes a key from a cuckoo or counting filter, and tells whether it did. Remove only keys
    /// that were added, or other keys may lose their Yes.
    pub async fn remove(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        batch::one(&self.client, KeyOp::Remove, &self.name, key.as_ref()).await
    }

    /// [`check`](Self::check) for any number of keys.
    pub fn check_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        batch::many(&self.client, KeyOp::Check, &self.name, keys)
    }

    /// [`add`](Self::add) for any number of keys.
    pub fn add_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        batch::many(&self.client, KeyOp::Add, &self.name, keys)
    }

    /// [`add_new`](Self::add_new) for any number of keys.
    pub fn add_new_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        batch::many(&self.client, KeyOp::AddNew, &self.name, keys)
    }

    /// [`remove`](Self::remove) for any number of keys.
    pub fn remove_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        batch::many(&self.client, KeyOp::Remove, &self.name, keys)
    }

    /// At most how many copies of the key a cuckoo or counting filter holds.
    pub async fn count(&self, key: impl AsRef<[u8]>) -> Result<u64> {
        match self.client.call(batch::single(KeyOp::Count, &self.name, key.as_ref())?).await? {
            Reply::Number(count) => Ok(count),
            _ => Err(Error::UnfitReply),
        }
    }

    /// Describes the filter without reading it into memory.
    pub async fn info(&self) -> Result<FilterInfo> {
        match self.client.query_filter(&[b"info", self.name()]).await? {
            Reply::Info(info) => Ok(*info),
            _ => Err(Error::UnfitReply),
        }
    }

    /// When the filter expires, if it does.
    pub async fn ttl(&self) -> Result<Option<Ttl>> {
        match self.client.query_filter(&[b"ttl", self.name()]).await? {
            Reply::Ttl(ttl) => Ok(ttl),
            _ => Err(Error::UnfitReply),
        }
    }

    /// Ends the loading state, in which every check answers `true`.
    pub async fn ready(&self) -> Result<()> {
        self.change("ready").await
    }

    /// Ends the loading state for that long only. A change feed calls this again and again.
    pub async fn ready_for(&self, time: Duration) -> Result<()> {
        let option = format!("for={}", format_duration(time));
        self.client.change_filter(&[b"ready", self.name(), option.as_bytes()]).await
    }

    /// Puts the filter back into the loading state, as when it is known to lack keys.
    pub async fn unready(&self) -> Result<()> {
        self.change("unready").await
    }

    /// Makes `next` in the loading state, and gives it every later add to this filter. Options
    /// that are left out follow this filter's.
    pub async fn rebuild(&self, next: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        self.client.change_with_options(&[b"rebuild", self.name(), next.as_ref()], options).await?;
        Ok(self.client.filter(next))
    }

    /// Replaces the filter that this one was rebuilt from, and takes its name. Fails with
    /// [`Conflict`](crate::ErrorCode::Conflict) if this one was given under half of its keys.
    pub async fn promote(&self) -> Result<()> {
        self.change("promote").await
    }

    /// [`promote`](Self::promote), however few keys this filter was given.
    pub async fn force_promote(&self) -> Result<()> {
        self.client.change_filter(&[b"promote", self.name(), b"force=1"]).await
    }

    /// Empties the filter and keeps its settings.
    pub async fn reset(&self) -> Result<()> {
        self.change("reset").await
    }

    /// Deletes the filter and its files: the server's `drop`.
    pub async fn delete(&self) -> Result<()> {
        self.change("drop").await
    }

    /// Renames the filter, and returns a handle for the new name. Fails with
    /// [`Exists`](crate::ErrorCode::Exists) if that name is taken.
    pub async fn rename(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        self.client.change_filter(&[b"rename", self.name(), name.as_ref()]).await?;
        Ok(self.client.filter(name))
    }

    /// [`rename`](Self::rename), but a filter that has the new name is dropped.
    pub async fn rename_replacing(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        self.client.change_filter(&[b"rename", self.name(), name.as_ref(), b"replace=1"]).await?;
        Ok(self.client.filter(name))
    }

    /// Drops the filter after that long.
    pub async fn expire(&self, after: Duration) -> Result<()> {
        self.client
            .change_filter(&[b"expire", self.name(), format_duration(after).as_bytes()])
            .await
    }

    /// Cancels the filter's expiry, if it has one.
    pub async fn persist(&self) -> Result<()> {
        self.change("persist").await
    }

    /// Allows mirrors of the filter and sets the length of their leases, or with `None` ends them.
    pub async fn set_lease(&self, lease: Option<Duration>) -> Result<()> {
        let lease = lease.map_or("off".to_owned(), format_duration);
        self.client.change_filter(&[b"mirror", self.name(), lease.as_bytes()]).await
    }

    /// Writes a snapshot of the filter.
    pub async fn flush(&self) -> Result<()> {
        self.change("flush").await
    }

    /// Pages the filter out of the server's memory until it is next used.
    pub async fn close(&self) -> Result<()> {
        self.change("close").await
    }

    /// Hides a closed filter and keeps its files.
    pub async fn clear(&self) -> Result<()> {
        self.change("clear").await
    }

    /// The filter's name.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// The client that it uses.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn new(client: Client, name: Arc<[u8]>) -> Self {
        Self { client, name }
    }

    async fn change(&self, verb: &str) -> Result<()> {
        self.client.change_filter(&[verb.as_bytes(), self.name()]).await
    }
}
