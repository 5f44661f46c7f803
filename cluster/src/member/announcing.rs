//! The addresses that members give out to Redis Cluster's clients. Each is a node's own setting, so
//! the others ask it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use maybed_types::MAX_ADDRESS_BYTES;
use parking_lot::Mutex;

use super::{Member, MemberRow};
use crate::link::{Answer, Call};
use crate::types::NodeId;

const ASK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Announced {
    own: Option<String>,
    /// What each other member said last.
    others: Mutex<HashMap<NodeId, String>>,
}

impl Announced {
    pub fn new(own: Option<String>) -> Self {
        Self { own, others: Mutex::default() }
    }

    pub fn answer(&self) -> Option<Answer> {
        self.own.clone().map(Answer::Announced)
    }
}

impl Member {
    /// What Raft knows this node by.
    pub fn id(&self) -> u64 {
        self.replica.store.node
    }

    /// Until a member has told its address, its usual one stands in, which takes any request too.
    pub(super) fn announced_by(&self, row: &MemberRow) -> String {
        let told = match row.id == self.id() {
            true => self.announced.own.clone(),
            false => self.announced.others.lock().get(&row.id).cloned(),
        };
        told.unwrap_or_else(|| row.address.clone())
    }

    /// Never returns.
    pub(super) async fn learn_announced(&self) {
        while self.announced.own.is_some() {
            let mut rows = self.members();
            rows.retain(|row| row.id != self.id());
            self.announced.others.lock().retain(|id, _| rows.iter().any(|row| row.id == *id));
            let ask = async |row: &MemberRow| {
                let peer = self.peers.get(row.id, &row.address);
                if let Ok(Answer::Announced(address)) =
                    self.peers.call(&peer, Call::Announced).await
                    && address.len() <= MAX_ADDRESS_BYTES
                {
                    self.announced.others.lock().insert(row.id, address);
                }
            };
            join_all(rows.iter().map(ask)).await;
            tokio::time::sleep(ASK_INTERVAL).await;
        }
        std::future::pending().await
    }
}
