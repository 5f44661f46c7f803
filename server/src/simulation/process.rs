//! A server without threads or sockets: the real executor and store, driven one call at a time.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};

use maybed_filter::Budget;
use maybed_protocol::{
    AfterRefusal, Answer, FilterOp, IfMissing, KeyOp, KeyRequest, Keys, Reply, Request, Span,
};

use super::disk::SimulatedDisk;
use super::operation::Operation;
use crate::clock::Source;
use crate::config::Config;
use crate::executor::{Executor, Shared};
use crate::storage::StorageError;
use crate::storage::log::Ticket;
use crate::storage::record::Name;
use crate::store::Store;

/// A request that is still pending after this many polls waits for something that cannot come.
const MAX_POLLS: usize = 1000;

pub struct Process {
    pub shared: Shared,
}

impl Process {
    pub fn boot(disk: &SimulatedDisk, now_ms: &Arc<AtomicU64>) -> Result<Self, StorageError> {
        let source = Source::Manual { steady_ms: now_ms.clone(), step_ms: Arc::default() };
        Self::boot_with(disk, source, 1 << 30)
    }

    pub fn boot_with(
        disk: &SimulatedDisk,
        time: Source,
        budget_bytes: u64,
    ) -> Result<Self, StorageError> {
        static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

        let budget = Budget::new(budget_bytes);
        let store = Store::recover(Arc::new(disk.clone()), budget, time, CONFIG.sync)?;
        Ok(Self { shared: Shared::new(CONFIG.clone(), store) })
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    pub fn execute(&self, request: &Request) -> (Reply, Ticket) {
        let mut executor = Executor::new(&self.shared);
        let mut reply = pin!(executor.execute(request));
        let mut context = Context::from_waker(Waker::noop());
        for _ in 0..MAX_POLLS {
            if let Poll::Ready(reply) = reply.as_mut().poll(&mut context) {
                return reply;
            }
        }
        panic!("{request:?} never finished");
    }

    pub fn perform(&self, operation: &Operation) -> (Reply, Ticket) {
        let outcome = self.execute(&operation.request());
        let (Operation::Copy(to, _), Reply::Fields(export)) = (operation, &outcome.0) else {
            return outcome;
        };
        let transfer = export[0].1.parse().unwrap();
        let outcome =
            self.execute(&Request::FilterOp(FilterOp::ExportRead { transfer, offset: 0 }));
        let Reply::Bytes(piece) = &outcome.0 else { return outcome };
        let (name, size_bytes, options) = (to.as_bytes(), piece.len() as u64, Box::default());
        let import = FilterOp::Import { name, size_bytes, replace: true, options };
        let outcome = self.execute(&Request::FilterOp(import));
        let Reply::Fields(import) = &outcome.0 else { return outcome };
        let transfer = import[0].1.parse().unwrap();
        self.execute(&Request::FilterOp(FilterOp::ImportWrite { transfer, offset: 0, piece }))
    }

    /// Declares the loading filters ready, since they hide their keys, and returns their names.
    pub fn end_loading(&self) -> Vec<Name> {
        let (mut filters, _) = self.store().page(0, usize::MAX, None);
        filters.retain(|(_, entry)| self.store().glance(entry).listing.loading);
        for (name, _) in &filters {
            self.execute(&Request::Ready { name });
        }
        filters.into_iter().map(|(name, _)| name).collect()
    }

    pub fn keys(&self, op: KeyOp, name: &str, keys: &KeyList) -> Reply {
        self.execute(&keys.request(op, name)).0
    }

    /// Whether a check gets Yes.
    pub fn holds(&self, name: &str, key: u8) -> bool {
        let reply = self.keys(KeyOp::Check, name, &KeyList::new([key]));
        matches!(reply, Reply::Answers(answers) if answers.values == [Answer::Yes])
    }
}

/// Keys of one byte each.
#[derive(Clone, Debug)]
pub struct KeyList {
    pub keys: Vec<u8>,
    spans: Vec<Span>,
}

impl KeyList {
    pub fn new(keys: impl IntoIterator<Item = u8>) -> Self {
        let keys: Vec<u8> = keys.into_iter().collect();
        let spans = (0..keys.len() as u32).map(|start| Span { start, end: start + 1 }).collect();
        Self { keys, spans }
    }

    pub fn as_keys(&self) -> Keys<'_> {
        Keys::new(&self.keys, &self.spans)
    }

    pub fn request<'a>(&'a self, op: KeyOp, name: &'a str) -> Request<'a> {
        Request::Keys(KeyRequest {
            op,
            name: name.as_bytes(),
            keys: self.as_keys(),
            if_missing: IfMissing::Fail,
            after_refusal: AfterRefusal::Stop,
            family: None,
        })
    }
}
