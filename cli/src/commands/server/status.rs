//! `maybed ping` and `maybed stats`.

use crate::args::connect;
use crate::commands::filters::describe::field;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct StatsArgs {
    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

/// This is the container's health check, so a server that only awaits SIGHUP passes.
pub fn ping(server: &connect::Args) -> anyhow::Result<()> {
    match server.connect() {
        Ok(client) => client.ping()?,
        Err(error) if server.awaits_reload(&error)? => output::remark(format_args!(
            "the server answers, but not with the certificate or password that is now in its \
             files; SIGHUP makes it read them ({error:#})"
        )),
        Err(error) => return Err(error),
    }
    Ok(output::print_line("Pong")?)
}

pub fn stats(args: &StatsArgs) -> anyhow::Result<()> {
    let stats = args.server.connect()?.stats()?;
    let fields: Vec<_> = stats.fields.iter().map(|(name, word)| field(name, word)).collect();
    Ok(args.format.record(&fields)?)
}
