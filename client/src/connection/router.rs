//! Sending a filter's calls straight to the group that has it.
//!
//! Any node takes any call, so a route only saves a hop. One that is stale, not yet connected or
//! out of reach costs nothing more: the call goes over the client's first connection instead.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use maybed_protocol::{HostPort, SLOT_COUNT, Slot, Slots};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::{Connection, DialSettings, Effect, MAX_TIMEOUT, Request, Servers, WaitLimits};
use crate::fields::{field, value};
use crate::{Address, Error, ErrorCode, Reply, Result};

/// How old the map may be before a call has it fetched again.
const MAP_AGE: Duration = Duration::from_secs(1);
/// While no connection is up, a call tries one more group at this interval, for at most that long.
const SEARCH_STEP: Duration = Duration::from_millis(20);
const MAX_SEARCH: Duration = Duration::from_secs(1);
const MAP_TIMEOUT: Duration = Duration::from_secs(3);

/// All of a client's connections.
pub(crate) struct Router {
    /// To the addresses that the client was given.
    pub first: Connection,
    /// For the groups' connections. `None` if there are to be none.
    settings: Option<DialSettings>,
    runtime: Handle,
    is_map_fresh: AtomicBool,
    /// Whether the table has routes, which spares other clients its lock.
    has_routes: AtomicBool,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    /// The map as the server gave it.
    text: String,
    routes: Vec<Arc<Route>>,
    /// For each slot, an index of `routes`.
    owners: Vec<u16>,
}

/// The way to one group.
struct Route {
    settings: DialSettings,
    /// Opened on first use. `None` if the addresses cannot be used.
    connection: OnceLock<Option<Connection>>,
}

impl Router {
    pub fn new(first: Connection, settings: Option<DialSettings>) -> Self {
        let (is_map_fresh, has_routes, table) = Default::default();
        Self { first, settings, runtime: Handle::current(), is_map_fresh, has_routes, table }
    }

    pub async fn call(self: &Arc<Self>, request: Request, limits: WaitLimits) -> Result<Reply> {
        let timeout = limits.timeout.min(MAX_TIMEOUT);
        let deadline = Instant::now() + timeout;
        let Some(route) = request.slot.and_then(|slot| self.route(slot)) else {
            return self.first.call(request, deadline, limits.fails_fast).await;
        };
        if let Some(connection) = self.open(&route).filter(|it| it.is_connected()) {
            match connection.call(request.clone(), deadline, true).await {
                // A write that is sent too late would get an unknown outcome for a known one.
                Err(error)
                    if changed_nothing_and_may_pass(&error)
                        && Instant::now() + timeout / 4 < deadline => {}
                outcome => return outcome,
            }
        }
        Box::pin(self.call_any(request, deadline, limits.fails_fast)).await
    }

    async fn call_any(
        &self,
        request: Request,
        deadline: Instant,
        fails_fast: bool,
    ) -> Result<Reply> {
        let now = Instant::now();
        let other = self.stand_in(now + MAX_SEARCH.min((deadline - now) / 2)).await;
        let connection = other.as_ref().and_then(|it| it.opened()).unwrap_or(&self.first);
        connection.call(request, deadline, fails_fast).await
    }

    /// A connected route, if the first connection is down. Its group may have been removed.
    async fn stand_in(&self, until: Instant) -> Option<Arc<Route>> {
        while !self.first.is_connected() && self.has_routes.load(Relaxed) {
            let routes = self.table().routes.clone();
            let up = routes.iter().find(|it| it.opened().is_some_and(Connection::is_connected));
            if up.is_some() || Instant::now() >= until {
                return up.cloned();
            }
            if let Some(untried) = routes.iter().find(|it| it.connection.get().is_none()) {
                self.open(untried);
            }
            sleep(SEARCH_STEP).await;
        }
        None
    }

    #[inline]
    fn route(self: &Arc<Self>, slot: Slot) -> Option<Arc<Route>> {
        if !self.is_map_fresh.load(Relaxed) && self.first.is_in_group() {
            self.refresh_in_background();
        }
        let table = self.has_routes.load(Relaxed).then(|| self.table())?;
        table.routes.get(usize::from(*table.owners.get(usize::from(slot))?)).cloned()
    }

    fn open<'r>(&self, route: &'r Route) -> Option<&'r Connection> {
        let open = || {
            let _context = self.runtime.enter();
            let servers = Servers::new(&route.settings).ok()?;
            Some(Connection::spawn(
                servers,
                None,
                self.first.queue_bytes,
                self.first.status.losses.clone(),
            ))
        };
        route.connection.get_or_init(open).as_ref()
    }

    #[cold]
    fn refresh_in_background(self: &Arc<Self>) {
        if self.is_map_fresh.swap(true, Relaxed) || self.settings.is_none() {
            return;
        }
        let router = self.clone();
        self.runtime.spawn(async move {
            router.refresh().await;
            let weak = Arc::downgrade(&router);
            drop(router);
            sleep(MAP_AGE).await;
            weak.upgrade().inspect(|router| router.is_map_fresh.store(false, Relaxed));
        });
    }

    /// After a failure, the old routes stay.
    async fn refresh(&self) -> Option<()> {
        let request = Request::command(["shards", "map"], Effect::Read).ok()?;
        let Reply::Text(text) =
            self.call_any(request, Instant::now() + MAP_TIMEOUT, true).await.ok()?
        else {
            return None;
        };
        // A Unix socket does not tell whether the password may go to the ports without TLS.
        let Address::Tcp { tls, .. } = *self.first.address() else { return None };
        let settings = self.settings.as_ref()?;
        let table =
            Some(self.table()).filter(|old| old.text != text)?.followed_by(text, settings, tls)?;
        self.has_routes.store(!table.routes.is_empty(), Relaxed);
        *self.table.write().unwrap_or_else(PoisonError::into_inner) = table;
        Some(())
    }

    fn table(&self) -> std::sync::RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    /// Keeps the connection to each group whose nodes and leader are as they were.
    fn followed_by(&self, text: String, settings: &DialSettings, tls: bool) -> Option<Self> {
        let (mut routes, mut owners) = (Vec::new(), vec![u16::MAX; usize::from(SLOT_COUNT)]);
        for line in text.lines() {
            let address = |node: &str| {
                let HostPort { host, port } = node.parse().ok()?;
                Some(Address::Tcp { host, port, tls }.to_string())
            };
            let nodes =
                field(line, "nodes")?.split(',').map(address).collect::<Option<Vec<_>>>()?;
            let group_id = Some(field(line, "id")?.to_owned());
            let settings = DialSettings { address: nodes.join(","), group_id, ..settings.clone() };
            let index = u16::try_from(routes.len()).ok()?;
            for slot in value::<Slots>(line, "slots")?.ranges().flatten() {
                owners[usize::from(slot)] = index;
            }
            let kept = self.routes.iter().find(|route| route.settings == settings).cloned();
            routes.push(
                kept.unwrap_or_else(|| Route { settings, connection: OnceLock::new() }.into()),
            );
        }
        // A lone group needs no route, unless the first connection may be to one that has left.
        if routes.len() == 1 && self.routes.is_empty() {
            routes.clear();
        }
        Some(Self { text, routes, owners })
    }
}

impl Route {
    fn opened(&self) -> Option<&Connection> {
        self.connection.get()?.as_ref()
    }
}

impl std::fmt::Debug for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Router").field("first", &self.first).finish_non_exhaustive()
    }
}

/// Whether another node might carry out the call, and may be asked to.
fn changed_nothing_and_may_pass(error: &Error) -> bool {
    matches!(error, Error::Connect { .. } | Error::Disconnected(_) | Error::TooLarge { .. })
        || matches!(error.code(), Some(ErrorCode::Unavailable | ErrorCode::Unauthenticated))
}
