//! `maybed shards`.

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, Shard, SlotMove};
use maybed_protocol::GroupNumber;

use crate::args::connect;
use crate::output::{self, Cell, Format};

const COLUMNS: [&str; 6] = ["group", "slots", "filters", "memory", "max_memory", "nodes"];
const PLAN_COLUMNS: [&str; 5] = ["from", "to", "slots", "filters", "memory"];
/// An election in either group fails a move, so each is tried this often.
const MAX_ATTEMPTS: usize = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PROGRESS: &str = "{bar:30} {binary_bytes} of {binary_total_bytes}, about {eta} left";

#[derive(clap::Args)]
pub struct Args {
    /// What to change [default: list the groups]
    change: Option<Change>,

    /// The number of the group to remove
    #[arg(required_if_eq("change", "remove"))]
    group: Option<GroupNumber>,

    /// Show the moves, and make none
    #[arg(long, requires = "change")]
    dry_run: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Change {
    /// Move slots until the groups hold about the same
    Rebalance,
    /// Move all of GROUP's slots to the others, and take it out of the cluster
    Remove,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    anyhow::ensure!(
        args.group.is_none() || args.change == Some(Change::Remove),
        "only `shards remove` takes a group"
    );
    let client = args.server.connect()?;
    if args.change.is_some() {
        let moves = with_retries(|| client.plan_moves(args.group))?;
        if args.dry_run {
            return Ok(args
                .format
                .table(&PLAN_COLUMNS, &moves.iter().map(plan_row).collect::<Vec<_>>())?);
        }
        carry_out(&client, &moves)?;
    }
    if let Some(group) = args.group {
        with_retries(|| client.remove_group(group))?;
        output::remark(format_args!(
            "group {group} has left: stop its nodes, and delete their directories"
        ));
    }
    Ok(args.format.table(&COLUMNS, &client.shards()?.iter().map(row).collect::<Vec<_>>())?)
}

fn carry_out(client: &Client, moves: &[SlotMove]) -> anyhow::Result<()> {
    let total_bytes = moves.iter().fold(0, |sum: u64, step| sum.saturating_add(step.bytes));
    let progress =
        ProgressBar::new(total_bytes).with_style(ProgressStyle::with_template(PROGRESS)?);
    for (step, number) in moves.iter().zip(1..) {
        let (SlotMove { from, to, filters, bytes, .. }, before) = (step, progress.position());
        let finish = || {
            while let Some(sent_bytes) = client.poll_move(step)? {
                progress.set_position(before + sent_bytes.min(*bytes));
            }
            Ok(())
        };
        with_retries(finish).with_context(|| {
            format!("cannot move slots from group {from} to group {to}; the earlier moves stand")
        })?;
        progress.set_position(before.saturating_add(*bytes));
        let (count, slots, size) = (moves.len(), step.slots.len(), ByteSize(*bytes));
        progress.suspend(|| {
            output::remark(format_args!(
                "move {number} of {count}: {slots} slots with {filters} filters and {size} went \
                 from group {from} to group {to}"
            ));
        });
    }
    progress.finish_and_clear();
    Ok(())
}

/// Every call of this command can be made again safely.
fn with_retries<T>(call: impl Fn() -> maybed_client::Result<T>) -> maybed_client::Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match call() {
            Err(error)
                if matches!(error.code(), Some(ErrorCode::Unavailable | ErrorCode::Conflict)) =>
            {
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
    call()
}

fn row(shard: &Shard) -> Vec<Cell> {
    let nodes = maybed_protocol::escape_name(shard.nodes.join(",").as_bytes()).into_owned();
    vec![
        Cell::count(shard.group.into()),
        Cell::count(shard.slots.len() as u64),
        shard.usage.map_or_else(Cell::unknown, |usage| Cell::count(usage.filters)),
        shard.usage.map_or_else(Cell::unknown, |usage| Cell::bytes(usage.bytes)),
        shard.usage.map_or_else(Cell::unknown, |usage| Cell::bytes(usage.max_bytes)),
        Cell::new(nodes, shard.nodes.clone()),
    ]
}

fn plan_row(step: &SlotMove) -> Vec<Cell> {
    let counts = [step.from.into(), step.to.into(), step.slots.len() as u64, step.filters];
    counts.map(Cell::count).into_iter().chain([Cell::bytes(step.bytes)]).collect()
}
