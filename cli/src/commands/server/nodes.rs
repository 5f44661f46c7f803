//! `maybed nodes`.

use maybed_client::Node;
use maybed_protocol::HostPort;

use crate::args::connect;
use crate::output::{self, Cell, Format};

const COLUMNS: [&str; 6] = ["address", "id", "role", "lag_bytes", "version", "reachable"];

#[derive(clap::Args)]
pub struct Args {
    /// What to change [default: list the nodes]
    #[arg(conflicts_with = "json")]
    change: Option<Change>,

    /// The node's HOST:PORT, as the other nodes reach it
    #[arg(value_name = "ADDR", required_if_eq_any = [("change", "add"), ("change", "remove")])]
    address: Option<HostPort>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Change {
    /// Make the node at ADDR a member
    Add,
    /// End its membership
    Remove,
    /// Make it the leader; without ADDR, any other node that is up to date
    Transfer,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let client = args.server.connect()?;
    let address = args.address.as_ref().map(HostPort::to_string);
    let node = address.as_deref().unwrap_or("another node");
    let done = match args.change {
        None => {
            let rows: Vec<_> = client.nodes()?.iter().map(row).collect();
            return Ok(args.format.table(&COLUMNS, &rows)?);
        }
        Some(Change::Add) => client.add_node(node).map(|()| "is a member"),
        Some(Change::Remove) => client.remove_node(node).map(|()| "is no longer a member"),
        Some(Change::Transfer) => client.transfer_leadership(address.as_deref()).map(|()| "leads"),
    };
    Ok(output::print_line(format_args!("{node} {}", done?))?)
}

fn row(node: &Node) -> Vec<Cell> {
    let word = |text: &String| Cell::name(text.as_bytes());
    vec![
        word(&node.address),
        word(&node.id),
        word(&node.role),
        node.lag_bytes.map_or_else(Cell::unknown, Cell::count),
        node.version.as_ref().map_or_else(Cell::unknown, word),
        Cell::flag(node.reachable),
    ]
}
