//! Which filter a load fills, and what becomes of it afterwards.

use std::path::Path;

use anyhow::{anyhow, ensure};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, Options, State};

use super::Args;
use crate::args::filter_name::FilterName;
use crate::commands::filters::describe::require_options;
use crate::commands::filters::rebuild;
use crate::commands::keys::change::Tally;
use crate::files::paths::is_stream;
use crate::output;

pub(super) struct Destination {
    /// As the user knows it.
    name: FilterName,
    /// The filter that gets the keys.
    pub receiver: FilterName,
    role: Role,
    /// Whether this run ends the loading state.
    completes: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It answers Yes to everything until it is ready.
    Loading,
    /// It was in use before, and only gains keys.
    Ready,
    /// It will take a live filter's place.
    Successor,
}

impl Destination {
    /// `expected` is the number of keys, where the input can be counted.
    pub fn open(client: &Client, args: &Args, expected: Option<u64>) -> anyhow::Result<Self> {
        let (name, asked) = (&args.name, args.options.to_options());
        let to = |receiver: &FilterName, role, completes| {
            Ok(Self { name: name.clone(), receiver: receiver.clone(), role, completes })
        };
        let info = match client.filter(name).info() {
            Err(error) if error.code() == Some(ErrorCode::NoSuchFilter) => {
                client.create(name, &Options { loading: Some(true), ..sized(&asked, expected) })?;
                return to(name, Role::Loading, !args.options.loading);
            }
            info => info?,
        };
        if !args.replace {
            require_options(name, &info, &asked)?;
            let loading = info.state == State::Loading;
            ensure!(loading || !args.options.loading, "{name} exists, and is not loading");
            return to(name, if loading { Role::Loading } else { Role::Ready }, args.ready);
        }
        ensure!(
            args.ready || args.options.loading || args.files.iter().all(|file| is_regular(file)),
            "a pipe ends alike whether its writer finished or died, and half a dump must not \
             replace {name}. Load a file; or give --loading, and run `maybed promote {name}` if \
             the writer succeeded; or give --ready to trust the pipe"
        );
        let next = match rebuild::successor(client, &info)? {
            Some(next) => {
                require_options(&next, &client.filter(&next).info()?, &asked)?;
                next
            }
            // A key that the dump is too old for looks just like one whose row was deleted.
            None => {
                output::remark(format_args!(
                    "{name} will hold these keys and those added from now on. If others add to \
                     it, run `maybed rebuild {name}` before you dump its keys"
                ));
                rebuild::begin(client, name, &sized(&asked, expected))?
            }
        };
        to(&next, Role::Successor, !args.options.loading)
    }

    /// What to do if the load stops early.
    pub fn advice(&self) -> String {
        let Self { name, completes, .. } = self;
        match self.role {
            Role::Loading => format!(
                "{name} is still loading, so it answers Yes to every check. Run the load again{}, \
                 or remove the filter with `maybed drop {name}`.",
                if *completes { " with --ready" } else { "" }
            ),
            Role::Ready => format!(
                "{name} keeps the keys that it had, but may lack some of these. Run the load again."
            ),
            Role::Successor => format!(
                "{name} is unchanged and its rebuild goes on. Run the load again, or call the \
                 rebuild off with `maybed rebuild {name} --cancel`."
            ),
        }
    }

    /// `counted` says that the keys came from files, not pipes.
    pub fn finish(&self, client: &Client, tally: Tally, counted: bool) -> anyhow::Result<()> {
        let Self { name, role, .. } = self;
        let last_step = match role {
            Role::Ready => return Ok(()),
            Role::Loading => format!("maybed ready {name}"),
            Role::Successor => format!("maybed promote {name}"),
        };
        let filter = client.filter(&self.receiver);
        // The client reconnects unseen, and a restart empties a filter that is only in memory.
        let info = filter.info()?;
        ensure!(
            info.size >= tally.yes || info.kind.forgets_keys(),
            "{} lost keys during the load: it took {} and holds {}. Was it reset or made anew, or \
             did the server restart?\n{}",
            self.receiver,
            tally.yes,
            info.size,
            self.advice()
        );
        if !self.completes {
            output::remark(format_args!("when all the keys are in, run `{last_step}`"));
            return Ok(());
        }
        // This is what a dump that failed looks like.
        ensure!(
            tally.keys > 0 || (counted && *role == Role::Loading),
            "the input has no keys. If that is right, run `{last_step}`.\n{}",
            self.advice()
        );
        let outcome = if *role == Role::Successor { filter.promote() } else { filter.ready() };
        outcome.map_err(|error| {
            anyhow!("{error}\nAll the keys were loaded. See `maybed list`, then run `{last_step}`.")
        })
    }
}

/// Standard input is a file too when the shell redirects one to it.
fn is_regular(file: &Path) -> bool {
    if is_stream(file) { Path::new("/dev/stdin") } else { file }.is_file()
}

/// The options asked for, with a capacity that suits the expected keys unless one was given.
pub fn sized(asked: &Options, expected: Option<u64>) -> Options {
    let fitting = expected.map(|keys| asked.capacity_for(keys));
    Options { capacity: asked.capacity.or(fitting), ..asked.clone() }
}
