//! Telling Raft when its appends are on the disk.

use maybed_engine::{Journal, Ticket};
use openraft::storage::IOFlushed;

use super::Store;
use crate::types::Types;

impl Store {
    /// Tells Raft of the appends that are synced, for as long as it runs.
    pub async fn report_syncs(&self) {
        loop {
            let count = self.log.progress().count();
            self.report_synced();
            self.log.progress().fired_since(count).await;
        }
    }

    /// Waits while the log has more unsynced than its disk can be expected to sync soon.
    pub async fn wait_for_room(&self) {
        loop {
            let count = self.log.progress().count();
            let Some(ticket) = self.log.backlog() else { return };
            self.log.request(ticket);
            self.log.progress().fired_since(count).await;
        }
    }

    pub(super) fn report_when_synced(&self, callback: IOFlushed<Types>) {
        let position = self.log.end();
        self.waiting.lock().push_back((position, callback));
        self.log.request(Ticket::committed(position));
        self.report_synced();
    }

    pub(super) fn report_synced(&self) {
        let (mut waiting, synced) = (self.waiting.lock(), self.log.reached().committed);
        while let Some((_, callback)) = waiting.pop_front_if(|(position, _)| *position <= synced) {
            callback.io_completed(Ok(()));
        }
    }
}
