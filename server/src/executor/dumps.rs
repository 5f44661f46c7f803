//! RedisBloom's dump commands.

use std::fmt::Write;

use maybed_filter::{ForeignHash, LayerSummary};
use maybed_protocol::{Error, Reply};

use super::Executor;
use crate::storage::record::Durability;

impl Executor<'_> {
    pub(super) async fn read_dump(&mut self, name: &[u8], iterator: u64) -> Result<Reply, Error> {
        let transfers = &self.shared.transfer_requests;
        let (next, chunk) =
            self.outside_transaction(transfers, |store| store.read_dump(name, iterator)).await?;
        Ok(Reply::Many(vec![Reply::Number(next), Reply::Bytes(chunk)]))
    }

    pub(super) async fn write_dump(
        &mut self,
        name: &[u8],
        chunk: (u64, &[u8]),
    ) -> Result<Reply, Error> {
        let shared = self.shared;
        let durability =
            if shared.config.in_memory { Durability::Memory } else { Durability::ServerDefault };
        self.commit(&shared.transfer_requests, |store| store.write_dump(name, chunk, durability))
            .await
    }

    pub(super) async fn layers(&mut self, name: &[u8]) -> Result<Reply, Error> {
        let (size, layers) =
            self.retry(|store, claim| store.layers(name, claim.as_deref())).await?;
        let mut text = format!("size:{size}");
        for LayerSummary { foreign, bytes, bits, hashes, capacity, size, share } in layers {
            let (width, origin) = match foreign {
                None => (128, ""),
                Some(ForeignHash::Bloomd) => (64, " from:bloomd"),
                Some(ForeignHash::Redis64) => (64, " from:redisbloom"),
                Some(ForeignHash::Redis32) => (32, " from:redisbloom"),
            };
            let _ = write!(
                text,
                "\nbytes:{bytes} bits:{bits} hashes:{hashes} hashwidth:{width} \
                 capacity:{capacity} size:{size} ratio:{share:.3e}{origin}"
            );
        }
        Ok(Reply::Text(text))
    }
}
