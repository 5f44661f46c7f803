//! How many single-key checks a second many tasks get through one client.
//!
//! `cargo run --release -p maybed-client --example check_speed [TASKS [CLIENT_THREADS]]`

mod local_server;

use std::error::Error;
use std::time::Instant;

use maybed_client::{Client, Filter, Options};
use tokio::task::JoinSet;

const KEYS: u64 = 1_000_000;
const CHECKS_PER_TASK: u64 = 8192;
const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index| std::env::args().nth(index).map(|text| text.parse()).transpose();
    let tasks = argument(1)?.unwrap_or(256);
    let directory = tempfile::tempdir()?;
    let server = local_server::LocalServer::start(local_server::config(directory.path()))?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = argument(2)? {
        runtime.worker_threads(threads as usize);
    }
    runtime.enable_all().build()?.block_on(async {
        let options = Options { capacity: Some(KEYS), ..Options::default() };
        let filter = Client::connect(server.address).await?.create("speed", &options).await?;
        filter.add_many((0..KEYS).map(|index| key(2 * index))).await?;
        let mut rates = Vec::new();
        for _ in 0..ROUNDS {
            let start = Instant::now();
            let callers: JoinSet<_> = (0..tasks).map(|task| call(filter.clone(), task)).collect();
            callers.join_all().await.into_iter().collect::<Result<(), _>>()?;
            rates.push((tasks * CHECKS_PER_TASK) as f64 / start.elapsed().as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        let (least, median, most) = (rates[0], rates[ROUNDS / 2], rates[ROUNDS - 1]);
        println!("{tasks} tasks: {median:.0} checks a second ({least:.0} to {most:.0})");
        Ok(())
    })
}

/// The keys with even numbers are present.
async fn call(filter: Filter, task: u64) -> maybed_client::Result<()> {
    for index in task * CHECKS_PER_TASK..(task + 1) * CHECKS_PER_TASK {
        let index = index % (2 * KEYS);
        assert!(filter.check(key(index)).await? || index % 2 == 1, "a wrong No for key {index}");
    }
    Ok(())
}

fn key(index: u64) -> [u8; 16] {
    u128::from(index).to_le_bytes()
}
