//! `maybed serve`: the server as a process.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Arg, ArgMatches, Command, FromArgMatches, value_parser};
use maybed_server::{Config, Credentials, LogFormat, LogOutput, SETTINGS, Server, Sources};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{self, SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Fewer than the 61 tasks that a worker runs between looks at the sockets. With more, its queue
/// overflows into one that is seldom served, and some of 1,000 connections wait for 100 ms.
const IO_EVENTS_PER_TICK: usize = 48;

/// A flag for each setting, made from the server's table of them.
pub struct Args {
    config: Option<PathBuf>,
    bloomd_file: Option<PathBuf>,
    flags: Vec<(&'static str, String)>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let variables = crate::args::connect::variables();
    let Args { config: file, bloomd_file, flags } = args;
    serve(Config::load(&Sources { bloomd_file, file, variables, flags })?)
}

/// Lets `maybed -f FILE` stand for `maybed serve -f FILE`, so that it can take bloomd's place.
pub fn implied(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let first = arguments.get(1).and_then(|word| word.as_encoded_bytes().get(..2));
    if matches!(first, Some(b"-f" | b"-w")) {
        arguments.insert(1, "serve".into());
    }
    arguments
}

fn serve(config: Config) -> anyhow::Result<()> {
    start_logging(&config);
    raise_file_limit();
    super::allocator::map_large_blocks();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(config.workers)
        .thread_name("worker")
        .max_io_events_per_tick(IO_EVENTS_PER_TICK)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let stop = stop_signal().context("cannot handle signals")?;
        let hangups = signal(SignalKind::hangup()).context("cannot handle signals")?;
        let server = Server::start(config)?;
        super::allocator::trim_in_background(server.memory_gauge())
            .context("cannot start a thread")?;
        tokio::spawn(reload_on(hangups, server.credentials()));
        notify_systemd(NotifyState::Ready);
        Ok(server.run(stop).await?)
    });
    runtime.shutdown_background();
    outcome
}

fn start_logging(config: &Config) {
    let log = tracing_subscriber::fmt()
        .with_writer(LogOutput::default)
        .with_max_level(config.log_level)
        .with_target(false)
        // The default is to panic when stderr is a full disk or a closed pipe.
        .log_internal_errors(false);
    // openraft tells of every failed heartbeat. The member says what an operator needs to know.
    let raft_level =
        if config.log_level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_default(config.log_level).with_target("openraft", raft_level);
    match config.log_format {
        LogFormat::Text => log.finish().with(targets).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(targets).init(),
    }
}

async fn reload_on(mut signals: unix::Signal, credentials: Credentials) {
    while signals.recv().await.is_some() {
        tokio::task::block_in_place(|| credentials.reload());
    }
}

/// Does nothing unless systemd started the process and is waiting to hear.
fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("could not notify systemd: {error}");
    }
}

/// Completes on SIGTERM or SIGINT.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    // Handling this keeps it from killing the process, so a file size limit fails like a full disk.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        notify_systemd(NotifyState::Stopping);
    })
}

/// The usual soft limit of 1,024 is for programs that use `select`. If it cannot be raised, the
/// server takes fewer connections and says so, and the benchmark fails to connect.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file of settings. Flags beat MAYBED_* variables, which beat the file");
        let bloomd_file = Arg::new("bloomd_file")
            .short('f')
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("bloomd's INI file, which all other settings beat");
        // Alone, it would start a server where bloomd's filters are not.
        let bloomd_workers = Arg::new("bloomd_workers")
            .short('w')
            .value_name("N")
            .requires("bloomd_file")
            .conflicts_with("workers")
            .help("bloomd's flag for --workers");
        command.args([config, bloomd_file, bloomd_workers]).args(SETTINGS.iter().map(|setting| {
            let flag = Arg::new(setting.name)
                .long(setting.flag())
                .value_name(setting.value_name)
                .help(setting.help)
                // These exist only to be refused with a reason, and without an echo of the value.
                .hide(setting.is_secret())
                .allow_hyphen_values(setting.is_secret());
            if setting.is_switch() {
                flag.num_args(0..=1).default_missing_value("true")
            } else {
                flag
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = SETTINGS
            .iter()
            .filter_map(|setting| {
                Some((setting.name, matches.get_one::<String>(setting.name)?.clone()))
            })
            .chain(matches.get_one::<String>("bloomd_workers").map(|n| ("workers", n.clone())))
            .collect();
        let [config, bloomd_file] =
            ["config", "bloomd_file"].map(|id| matches.get_one(id).cloned());
        Ok(Self { config, bloomd_file, flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}
