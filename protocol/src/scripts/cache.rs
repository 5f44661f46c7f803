//! The scripts of one user on one node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{OneLiner, ScriptDigest};

const MAX_SCRIPTS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

/// Scripts by their digests. When it is full it forgets the one that was used least recently, and
/// those that came by `EVAL` before any that were loaded.
#[derive(Debug, Default)]
pub struct ScriptCache(Mutex<Scripts>);

#[derive(Debug, Default)]
struct Scripts {
    by_digest: HashMap<ScriptDigest, Kept>,
    bytes: usize,
    uses: u64,
}

#[derive(Debug)]
struct Kept {
    text: Arc<[u8]>,
    one_liner: Option<OneLiner>,
    was_loaded: bool,
    last_use: u64,
}

impl ScriptCache {
    /// Keeps a script that is known to compile.
    pub fn insert(&self, text: &[u8], was_loaded: bool) -> ScriptDigest {
        let (digest, mut scripts) = (ScriptDigest::of(text), self.lock());
        if let Some(kept) = scripts.touch(digest) {
            kept.was_loaded |= was_loaded;
            return digest;
        }
        while scripts.by_digest.len() >= MAX_SCRIPTS || scripts.bytes + text.len() > MAX_BYTES {
            let least = scripts.by_digest.iter().min_by_key(|(_, it)| (it.was_loaded, it.last_use));
            let Some((&least, _)) = least else { return digest };
            scripts.bytes -= scripts.by_digest.remove(&least).map_or(0, |it| it.text.len());
        }
        let (one_liner, last_use) = (OneLiner::parse(text), scripts.uses);
        scripts
            .by_digest
            .insert(digest, Kept { text: text.into(), one_liner, was_loaded, last_use });
        scripts.bytes += text.len();
        digest
    }

    /// A script's text, and whether the codec can serve it without an interpreter.
    pub fn get(&self, digest: ScriptDigest) -> Option<(Arc<[u8]>, bool)> {
        self.lock().touch(digest).map(|kept| (kept.text.clone(), kept.one_liner.is_some()))
    }

    /// Forgets every script.
    pub fn clear(&self) {
        *self.lock() = Scripts::default();
    }

    pub(crate) fn one_liner(&self, digest: ScriptDigest) -> Option<OneLiner> {
        self.lock().touch(digest)?.one_liner
    }

    pub(crate) fn clear_one_liners(&self) {
        let Scripts { by_digest, bytes, .. } = &mut *self.lock();
        let cleared = by_digest.extract_if(|_, kept| kept.one_liner.is_some());
        *bytes -= cleared.map(|(_, kept)| kept.text.len()).sum::<usize>();
    }

    fn lock(&self) -> MutexGuard<'_, Scripts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Scripts {
    fn touch(&mut self, digest: ScriptDigest) -> Option<&mut Kept> {
        self.uses += 1;
        let kept = self.by_digest.get_mut(&digest)?;
        kept.last_use = self.uses;
        Some(kept)
    }
}
