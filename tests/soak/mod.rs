//! Long runs, which must give no wrong No and keep memory and files flat. Run them with
//! `cargo test --release --test daemon soak:: -- --ignored --nocapture`.

mod group;
mod node;

use std::fs;

use crate::harness::Server;

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_bytes: u64,
    open_files: u64,
    stored_files: u64,
    log_bytes: u64,
}

impl Usage {
    fn of(server: &Server) -> Self {
        let open_files = fs::read_dir(format!("/proc/{}/fd", server.pid().as_raw_nonzero()));
        let log = server.log_files();
        Self {
            resident_bytes: server.resident_bytes(),
            open_files: open_files.unwrap().count() as u64,
            stored_files: (server.snapshot_files().len() + log.len()) as u64,
            log_bytes: log.iter().flat_map(fs::metadata).map(|file| file.len()).sum(),
        }
    }

    fn peak(samples: &[Self]) -> Self {
        let most = |field: fn(&Self) -> u64| samples.iter().map(field).max().unwrap();
        Self {
            resident_bytes: most(|usage| usage.resident_bytes),
            open_files: most(|usage| usage.open_files),
            stored_files: most(|usage| usage.stored_files),
            log_bytes: most(|usage| usage.log_bytes),
        }
    }
}

/// The first third is left out, since allocators take a while to settle.
fn assert_flat(samples: &[Usage], filters: usize) {
    let thirds: Vec<_> = samples.chunks(samples.len().div_ceil(3)).map(Usage::peak).collect();
    let (middle, last) = (thirds[1], thirds[2]);
    println!("the peaks of each third are {thirds:#?}");
    assert!(last.resident_bytes <= middle.resident_bytes / 4 * 5);
    assert!(last.open_files <= middle.open_files + 2 * filters as u64);
    assert!(last.stored_files <= middle.stored_files + 2 * filters as u64);
    assert!(last.log_bytes <= middle.log_bytes / 2 * 3);
}
