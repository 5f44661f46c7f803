//! What a cluster costs a client: the processor time of client and servers together for one check,
//! with a lone group, with a route to the filter's group, and through another group's node.
//!
//! `cargo run --release -p maybed-client --example routing_cost`

mod local_server;

use std::error::Error;
use std::net::TcpListener;
use std::time::Duration;

use maybed_client::{Client, Filter, Options};
use maybed_server::Config;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;

use self::local_server::LocalServer;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const KEYS: u64 = 1_000_000;
const ROUNDS: usize = 41;
/// Tasks, calls for each in a round, and keys in a call.
const WORKLOADS: [(u64, u64, u64); 3] = [(1, 2000, 1), (256, 128, 1), (4, 256, 1000)];

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let start = |name, join: Option<&LocalServer>| {
        let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        LocalServer::start(Config {
            listen,
            peers: vec![listen.to_string()],
            join: join.map(|server| server.address.to_string()),
            busy_poll: false,
            workers: 1,
            ..local_server::config(&folder.path().join(name))
        })
    };
    let (lone, first) = (start("lone", None)?, start("first", None)?);
    let _second = start("second", Some(&first))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let cluster = Client::connect(first.address).await?;
        let name = name_in_second_group(&cluster).await?;
        let forwarded = Client::builder(first.address).without_routing().connect().await?;
        let clients = [Client::connect(lone.address).await?, cluster, forwarded];
        for client in &clients[..2] {
            let options = Options { capacity: Some(KEYS), ..Options::default() };
            client.create(&name, &options).await?.add_many((0..KEYS).map(key)).await?;
        }
        for workload in WORKLOADS {
            compare(&clients.each_ref().map(|client| client.filter(&name)), workload).await?;
        }
        Ok(())
    })
}

async fn name_in_second_group(cluster: &Client) -> Result<String> {
    while !cluster.shards().await.is_ok_and(|all| all.iter().filter_map(|it| it.usage).count() == 2)
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let step = cluster.plan_moves(None).await?.pop().ok_or("there is nothing to move")?;
    while cluster.poll_move(&step).await?.is_some() {}
    let mut names = (0..).map(|number| format!("filter-{number}"));
    Ok(names.find(|name| step.slots.contains_name(name.as_bytes())).ok_or("no name fits")?)
}

/// The three take turns, and each round gives a ratio to the lone group.
async fn compare(filters: &[Filter; 3], workload: (u64, u64, u64)) -> Result<()> {
    let mut rounds = [[0.0; 3]; ROUNDS];
    for (round, times) in rounds.iter_mut().enumerate() {
        for index in (0..3).map(|turn| (round + turn) % 3) {
            times[index] = nanoseconds_a_key(&filters[index], workload).await?;
        }
    }
    let quartiles = |of: fn([f64; 3]) -> f64| {
        let mut values = rounds.map(of);
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarter| values[ROUNDS * quarter / 4]);
        format!("{median:.3} ({low:.3} to {high:.3})")
    };
    let (tasks, _, keys) = workload;
    println!("{tasks} tasks, {keys} keys a call: {} ns a key", quartiles(|it| it[0]));
    println!("  routed {}", quartiles(|it| it[1] / it[0]));
    println!("  forwarded {}", quartiles(|it| it[2] / it[0]));
    Ok(())
}

async fn nanoseconds_a_key(filter: &Filter, (tasks, calls, keys): (u64, u64, u64)) -> Result<f64> {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let task = |(filter, task): (Filter, u64)| async move {
        for first in (task * calls..(task + 1) * calls).map(|call| call * keys) {
            let is_present = match keys {
                1 => filter.check(key(first)).await?,
                _ => !filter.check_many((first..first + keys).map(key)).await?.contains(&false),
            };
            assert!(is_present, "a wrong No from key {first} on");
        }
        maybed_client::Result::Ok(())
    };
    let began = now()?;
    let running: JoinSet<_> = (0..tasks).map(|number| task((filter.clone(), number))).collect();
    running.join_all().await.into_iter().collect::<maybed_client::Result<()>>()?;
    Ok((now()? - began).as_nanos() as f64 / (tasks * calls * keys) as f64)
}

fn key(index: u64) -> [u8; 16] {
    u128::from(index % KEYS).to_le_bytes()
}
