//! The totals that a caller is shown: those of the server, or of a team's own filters.

use maybed_engine::{Engine, MirrorCounts, Namespace, Page};

use crate::access::Caller;

#[derive(Default)]
pub struct Usage {
    pub filters: usize,
    pub expiring_filters: u64,
    pub memory_bytes: u64,
    pub max_memory_bytes: u64,
    pub mirrors: MirrorCounts,
    pub mirror_checks: u64,
}

impl Usage {
    /// For a team it looks at every filter, so it is not for a runtime thread.
    pub fn shown_to(caller: &Caller, engine: &Engine) -> Self {
        if caller.sees_all() {
            return Self::of_server(engine);
        }
        let (own, _) = engine.namespace.page_of(|name| caller.sees(name), 0, usize::MAX, None);
        Self::of_team(&engine.namespace, caller, &own)
    }

    pub fn of_server(Engine { namespace, mirrors, .. }: &Engine) -> Self {
        Self {
            filters: namespace.filter_count(),
            expiring_filters: namespace.expiring_filter_count(),
            memory_bytes: namespace.budget().used(),
            max_memory_bytes: namespace.budget().limit(),
            mirrors: mirrors.counts(),
            mirror_checks: mirrors.checks(),
        }
    }

    pub fn of_team(namespace: &Namespace, caller: &Caller, own: &Page) -> Self {
        let max_memory_bytes = namespace.limit_for(caller.prefixes().iter());
        let mut usage = Self { filters: own.len(), max_memory_bytes, ..Self::default() };
        for (_, entry) in own {
            let found = namespace.describe_entry(entry);
            let mirrors = found.mirrors.unwrap_or_default();
            usage.expiring_filters += u64::from(found.attributes.expires_at_ms.is_some());
            usage.memory_bytes += entry.charged_bytes();
            usage.mirrors.mirrors += mirrors.mirrors;
            usage.mirrors.leased += mirrors.leased;
            usage.mirror_checks += found.mirror_checks;
        }
        usage
    }
}
