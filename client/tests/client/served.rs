//! Every call against the real server.

use std::time::Duration;

use maybed_client::{Client, Error, ErrorCode, Kind, Options, Reply, State, blocking};
use maybed_server::Config;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::local_server::{LocalServer, config};

/// Its request limit is the smallest there is.
pub fn start() -> (LocalServer, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let config = Config { max_request_bytes: 1024, ..config(directory.path()) };
    (LocalServer::start(config).unwrap(), directory)
}

pub fn options(words: &str) -> Options {
    words.parse().unwrap()
}

#[tokio::test]
async fn batches_of_any_bytes_are_split_and_answered_in_order() {
    let (server, _directory) = start();
    let client = Client::connect(server.address).await.unwrap();
    let filter = client.create(b"a b\n\xff", &options("prob=1e-9 sync=os")).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut key = |index: u32| {
        let tail: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..)).collect();
        [&index.to_le_bytes()[..], &tail].concat()
    };
    let keys: Vec<_> = (0..2000).map(&mut key).collect();
    assert_eq!(filter.add_many(keys.iter().step_by(3)).await.unwrap(), [true; 667]);
    let expected: Vec<_> = (0..2000).map(|index| index % 3 == 0).collect();
    assert_eq!(filter.check_many(&keys).await.unwrap(), expected);
    assert_eq!(filter.check_many([""; 0]).await.unwrap(), [true; 0]);

    let longest = 1024 - 13 - filter.name().len();
    assert_eq!(filter.add(vec![0; longest]).await, Ok(true));
    assert_eq!(filter.add(vec![0; longest + 1]).await, Err(Error::TooLarge { limit_bytes: 1024 }));
    assert_eq!(filter.add("").await, Ok(true));
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_each_get_their_own_answers_while_others_give_up() {
    let (server, _directory) = start();
    let client = Client::builder(server.address).queue_bytes(8 << 10).connect().await.unwrap();
    let filter = client.create("f", &options("prob=1e-9 sync=os")).await.unwrap();
    filter.add_many((0..10_000).step_by(2).map(|number| number.to_string())).await.unwrap();
    let mut tasks = JoinSet::new();
    for seed in 0..64 {
        let (filter, mut random) = (filter.clone(), fastrand::Rng::with_seed(seed));
        tasks.spawn(async move {
            for _ in 0..300 {
                let number = random.u32(..10_000);
                tokio::select! {
                    answer = filter.check(number.to_string()) => {
                        assert_eq!(answer, Ok(number % 2 == 0), "seed {seed}");
                    }
                    () = tokio::task::yield_now(), if random.bool() => {}
                }
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(client.stats().await.unwrap().number("connections"), Some(1));
}

#[tokio::test]
async fn a_batch_that_fills_a_filter_tells_which_keys_are_in() {
    let (server, _directory) = start();
    let client = Client::connect(server.address).await.unwrap();
    let filter = client.create("f", &options("capacity=500 grow=0 sync=os")).await.unwrap();
    let keys: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
    let error = filter.add_many(&keys).await.unwrap_err();
    assert_eq!((error.code(), error.is_outcome_unknown()), (Some(ErrorCode::Full), false));
    let Error::Partial { done, .. } = error else { panic!("{error:?}") };
    assert!(done.len() >= 500);
    assert_eq!(filter.check_many(&keys[..done.len()]).await.unwrap(), vec![true; done.len()]);
    assert_eq!(filter.add(&keys[done.len()]).await.unwrap_err().code(), Some(ErrorCode::Full));
}

#[tokio::test]
async fn the_client_outlives_a_restart() {
    let (server, directory) = start();
    let client = Client::connect(server.address).await.unwrap();
    let filter = client.create("f", &Options::default()).await.unwrap();
    filter.add("a").await.unwrap();
    let listen = server.address;
    tokio::task::spawn_blocking(|| drop(server)).await.unwrap();
    let waiting = tokio::spawn(filter.check_many(["a", "b"]));
    let _server = LocalServer::start(Config { listen, ..config(directory.path()) }).unwrap();
    assert_eq!(waiting.await.unwrap().unwrap(), [true, false]);
}

#[test]
fn a_filter_goes_through_its_whole_life() {
    let (server, _directory) = start();
    let client = blocking::Client::connect(server.address).unwrap();
    let missing = |filter: &blocking::Filter| filter.check("a").unwrap_err().code();
    assert_eq!(missing(&client.filter("live")), Some(ErrorCode::NoSuchFilter));

    let live = client.create("live", &options("capacity=1000 loading=1")).unwrap();
    let again = client.create("live", &Options::default());
    assert_eq!(again.unwrap_err().code(), Some(ErrorCode::Exists));
    let info = client.open_or_create("live", &Options::default()).unwrap().info().unwrap();
    assert_eq!((info.kind, info.state, info.capacity), (Kind::Bloom, State::Loading, 1000));
    assert_eq!([live.add("old"), live.add_new("old")], [Ok(true), Ok(false)]);
    assert_eq!(live.check("absent"), Ok(true));
    live.ready().unwrap();
    assert_eq!(live.remove("old").unwrap_err().code(), Some(ErrorCode::WrongKind));

    let next = live.rebuild("next", &options("capacity=5000")).unwrap();
    live.add("during").unwrap();
    next.add("loaded").unwrap();
    next.force_promote().unwrap();
    assert_eq!(live.check_many(["old", "during", "loaded"]).unwrap(), [false, true, true]);

    let renamed = live.rename("renamed").unwrap();
    renamed.expire(Duration::from_secs(100)).unwrap();
    assert!(renamed.ttl().unwrap().unwrap().remaining > Duration::from_secs(50));
    renamed.persist().unwrap();
    assert_eq!(renamed.ttl(), Ok(None));
    renamed.flush().and(client.flush()).and(renamed.close()).and(client.ping()).unwrap();
    assert!(!renamed.info().unwrap().loaded);
    assert_eq!(client.list("").unwrap()[0].name, b"renamed");
    assert_eq!(client.list("x").unwrap(), []);
    assert_eq!(client.command(["reset", "renamed"]), Ok(Reply::Done));
    assert_eq!(renamed.check("loaded"), Ok(false));
    renamed.delete().unwrap();
    assert_eq!(missing(&renamed), Some(ErrorCode::NoSuchFilter));
}

#[test]
fn the_blocking_guard_skips_only_keys_that_were_never_written() {
    let (server, _directory) = start();
    let filter =
        blocking::Client::connect(server.address).unwrap().create("f", &options("")).unwrap();
    let guard = blocking::Guard::new(filter.clone()).check_timeout(Duration::from_secs(10));
    assert_eq!(guard.write("a", || filter.check("a")), Ok(true));
    let read = |key| guard.read(key, || Ok::<_, ()>(Some(key)));
    assert_eq!([read("a"), read("b")], [Ok(Some("a")), Ok(None)]);
    filter.delete().unwrap();
    assert_eq!(read("b"), Ok(Some("b")));
    assert!(guard.write::<(), Error>("c", || panic!("the key was not added")).is_err());
}

#[test]
fn a_ready_filter_is_replaced_or_made_loading_only_when_the_call_says_so() {
    let (server, _directory) = start();
    let client = maybed_client::blocking::Client::connect(server.address).unwrap();
    let [a, b] = ["a", "b"].map(|name| client.create(name, &Options::default()).unwrap());
    b.add("bee").unwrap();
    assert_eq!(a.rename("b").unwrap_err().code(), Some(ErrorCode::Exists));
    let backfill = || client.open_or_create("b", &options("loading=1"));
    assert_eq!(backfill().unwrap_err().code(), Some(ErrorCode::Exists));
    assert_eq!(b.check_many(["bee", "cow"]).unwrap(), [true, false]);

    b.unready().unwrap();
    assert_eq!(backfill().unwrap().check("cow"), Ok(true));
    assert_eq!(a.rename_replacing("b").unwrap().check("bee"), Ok(false));
    b.rebuild("next", &Options::default()).unwrap().promote().unwrap();
    client.accept_loss().unwrap();
}
