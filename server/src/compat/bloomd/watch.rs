//! Notices a bloomd that writes to its folders while this server runs.
//!
//! A filter whose folder has changed goes to the loading state, as it would at the next start.
//! New folders are adopted only then.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use maybed_engine::disk::Disk;
use maybed_engine::{Engine, EngineSlot};

use super::adopted_list::{AdoptedList, Line};
use super::fingerprint::Fingerprint;
use super::{folders, mark_loading};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Where scans are slow, the pause after one is this many times as long as the scan.
const PAUSE_MULTIPLE: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Watch {
    data_dir: PathBuf,
    disk: Arc<dyn Disk>,
    /// The names whose folders had changed at the last scan. A change counts at the second scan
    /// that finds it, since a folder that is being deleted looks changed for a moment.
    changed_before: HashSet<Vec<u8>>,
}

impl Watch {
    /// `None` if the directory has no folder of bloomd's.
    pub fn new(data_dir: PathBuf, disk: Arc<dyn Disk>) -> io::Result<Option<Self>> {
        let has_folders = !folders(&data_dir)?.is_empty();
        Ok(has_folders.then(|| Self { data_dir, disk, changed_before: HashSet::new() }))
    }

    /// Scans the folders again and again, until the sender of `stop` is dropped. `unready` durably
    /// puts filters in the loading state.
    pub fn run(
        mut self,
        engine: &EngineSlot,
        stop: &Receiver<()>,
        unready: impl Fn(&[&[u8]]) -> io::Result<()>,
    ) {
        let mut pause = MIN_PAUSE;
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let start = Instant::now();
            pause = match self.scan(&engine.get(), &unready) {
                Ok(()) => (start.elapsed() * PAUSE_MULTIPLE).clamp(MIN_PAUSE, MAX_PAUSE),
                Err(error) => {
                    tracing::error!("could not look for changes in bloomd's folders: {error}");
                    (pause * 2).min(MAX_PAUSE)
                }
            };
        }
    }

    fn scan(
        &mut self,
        engine: &Engine,
        unready: impl Fn(&[&[u8]]) -> io::Result<()>,
    ) -> io::Result<()> {
        let old_list = AdoptedList::read(&*self.disk)?;
        let mut list = old_list.clone();
        let (mut changed, mut incomplete) = (HashSet::new(), Vec::new());
        for (name, path) in folders(&self.data_dir)? {
            let earlier = old_list.get(&name).map(|line| line.fingerprint);
            let has_filter = engine.namespace.find(&name, None).is_ok();
            // The next start deals with the others, and with a folder that cannot be read.
            let found = has_filter.then(|| Fingerprint::of(&path, earlier));
            let Some(Ok(Some(fingerprint))) = found else { continue };
            if earlier.is_none_or(|earlier| fingerprint.may_differ_from(earlier)) {
                if !self.changed_before.contains(&name) {
                    changed.insert(name);
                    continue;
                }
                incomplete.push(name.clone());
            }
            list.insert(&name, Line { fingerprint, is_finished: true });
        }
        mark_loading(&Vec::from_iter(incomplete.iter().map(Vec::as_slice)), unready)?;
        self.changed_before = changed;
        if list == old_list { Ok(()) } else { list.write(&*self.disk) }
    }
}
