//! Which filter a load fills, and what becomes of it afterwards.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, FilterInfo, Options, State, lacking_option};

use super::Args;
use crate::args::filter_name::FilterName;
use crate::commands::filters::existing::require_options;
use crate::commands::filters::{rebuild, settle};
use crate::commands::keys::change::Tally;
use crate::files::paths::shown;
use crate::input::key_source::{self, PIPE_DOUBT};
use crate::output;

/// Some file systems keep times in steps of two seconds.
const FILE_TIME_PRECISION: Duration = Duration::from_secs(2);

pub(super) struct Destination {
    /// The name on the command line.
    name: FilterName,
    /// The filter that gets the keys.
    pub receiver: FilterName,
    role: Role,
    /// Whether this run ends the loading state.
    completes: bool,
    /// Whether the keys come from `--exec`.
    runs_command: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It answers Yes to everything until it is ready.
    Loading,
    /// It was in use before, and only gains keys.
    Ready,
    /// It will take a live filter's place.
    Rebuild,
}

impl Destination {
    /// `expected` is the number of keys, where the input can be counted.
    pub fn open(
        client: &Client,
        args: &Args,
        files: &[PathBuf],
        expected: Option<u64>,
    ) -> anyhow::Result<Self> {
        let (name, asked) = (&args.name, args.options.to_options());
        let runs_command = args.exec.is_some();
        let to = |receiver: &FilterName, role, completes| {
            let (name, receiver) = (name.clone(), receiver.clone());
            Ok(Self { name, receiver, role, completes, runs_command })
        };
        let info = match client.filter(name).info() {
            // After a repair that may have lost names, the server calls an unknown one damaged.
            Err(error)
                if matches!(error.code(), Some(ErrorCode::NoSuchFilter | ErrorCode::Damaged)) =>
            {
                require_known_end(args, expected, "ready")?;
                if !args.options.loading {
                    require_right_to_finish(client, name)?;
                }
                client.create(name, &Options { loading: Some(true), ..sized(&asked, expected) })?;
                return to(name, Role::Loading, !args.options.loading);
            }
            info => info?,
        };
        let is_loading = info.state == State::Loading;
        let is_rebuilding = info.detail("rebuild_into").is_some();
        if args.replace || (runs_command && (!is_loading || is_rebuilding)) {
            require_known_end(args, expected, "promote")?;
            let next = open_rebuild(client, args, &info, files, expected)?;
            return to(&next, Role::Rebuild, !args.options.loading);
        }
        ensure!(
            info.state != State::Damaged,
            "{name} is damaged, and takes no keys. Replace it with --exec 'COMMAND' or --replace"
        );
        // After `create`, a pipe is the source of all the keys, as it is for a new filter. A
        // filter that forgets keys is also empty whenever none came for a while.
        let is_empty = info.state == State::Ready && info.size == 0 && !info.kind.forgets_keys();
        let is_first_fill = is_empty && expected.is_none();
        let loading = asked.loading.filter(|_| !is_first_fill);
        require_options(name, &info, &Options { loading, ..asked.clone() })?;
        // A load that is resumed repeats its flags. Otherwise, --ttl would promise a new lifetime.
        ensure!(
            is_loading || asked.ttl.is_none(),
            "{name} exists, and --ttl does not renew it: use `maybed expire {name}`"
        );
        if is_first_fill {
            require_known_end(args, expected, "ready")?;
            client.filter(name).unready()?;
            return to(name, Role::Loading, !args.options.loading);
        }
        let completes = is_loading && (args.ready || (runs_command && !args.options.loading));
        ensure!(
            completes || !args.force,
            "--force would have no effect: this load neither replaces {name} nor makes it ready"
        );
        to(name, if is_loading { Role::Loading } else { Role::Ready }, completes)
    }

    /// What to do if the load stops early.
    pub fn advice(&self) -> String {
        let Self { name, completes, .. } = self;
        match self.role {
            Role::Loading => format!(
                "{name} is still loading, so it answers Yes to every check. Run the load again{}, \
                 or remove the filter with `maybed drop {name}`.",
                if *completes && !self.runs_command { " with --ready" } else { "" }
            ),
            Role::Ready => format!(
                "{name} keeps the keys that it had, but may lack some of these. Run the load again."
            ),
            Role::Rebuild => format!(
                "{name} is unchanged and its rebuild goes on. Run the load again, or call the \
                 rebuild off with `maybed rebuild {name} --cancel`."
            ),
        }
    }

    /// Makes the filter ready or promotes it, if this run is to do so and the load looks complete.
    pub fn finish(&self, client: &Client, tally: Tally, force: bool) -> anyhow::Result<()> {
        let Self { name, role, .. } = self;
        let last_step = match role {
            Role::Ready => return Ok(()),
            Role::Loading => format!("maybed ready {name}"),
            Role::Rebuild => format!("maybed promote {name}"),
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
        // A dump that fails at its start leaves an empty file.
        ensure!(
            tally.keys > 0 || force,
            "the input has no keys. If that is right, give --force.\n{}",
            self.advice()
        );
        let outcome = match role {
            Role::Rebuild => rebuild::finish(client, &self.receiver, force),
            _ => filter.ready().map_err(anyhow::Error::from),
        };
        outcome.map_err(|error| match rebuild::is_too_few_keys(&error) {
            true => anyhow!(
                "{error}\n{name} is unchanged, and its rebuild keeps this input. If that was all \
                 the keys, run `{last_step} --force`. If it was the wrong ones, run `maybed \
                 rebuild {name} --cancel` and start again."
            ),
            false => {
                anyhow!("{error}\nThe input is loaded. See `maybed list`, then run `{last_step}`.")
            }
        })
    }
}

/// Refuses a pipe unless a flag says what its end means. `verb` is the command that would finish.
fn require_known_end(args: &Args, expected: Option<u64>, verb: &str) -> anyhow::Result<()> {
    let name = &args.name;
    ensure!(
        expected.is_some() || args.exec.is_some() || args.ready || args.options.loading,
        "{PIPE_DOUBT} {name} would deny real keys. Use --exec 'COMMAND' or a file; or give \
         --loading, and run `maybed {verb} {name}` if the writer succeeded; or give --ready to \
         trust the pipe"
    );
    Ok(())
}

/// A user who may only add could create the filter, and then neither make it ready nor drop it.
fn require_right_to_finish(client: &Client, name: &FilterName) -> anyhow::Result<()> {
    // This takes the same right as `ready`, and changes nothing.
    match client.filter(name).flush() {
        Err(error) if error.code() == Some(ErrorCode::Forbidden) => {
            bail!(
                "{name} does not exist, and making a new filter ready takes the right `manage`. \
                 With `add`, run `maybed create {name}` first"
            )
        }
        _ => Ok(()),
    }
}

/// Finds or begins the rebuild, and returns its new filter's name. A key that was added between
/// the dump and the rebuild would be in neither, so the rebuild must come first.
fn open_rebuild(
    client: &Client,
    args: &Args,
    live: &FilterInfo,
    files: &[PathBuf],
    expected: Option<u64>,
) -> anyhow::Result<FilterName> {
    let (name, asked) = (&args.name, args.options.to_options());
    let Some(next) = rebuild::next_name(client, live)? else {
        ensure!(
            args.no_writers || args.exec.is_some(),
            "no rebuild of {name} is under way, so keys added since the dump would be lost. Use \
             --exec 'COMMAND'; or run `maybed rebuild {name}` and dump the keys again; or give \
             --no-writers if nothing has been added since before the dump"
        );
        return rebuild::begin(client, name, &sized(&asked, expected));
    };
    let info = client.filter(&next).info()?;
    if let Some((word, _)) = lacking_option(&info, &asked) {
        bail!(
            "the rebuild of {name} began without {word}: leave that option out, or call the rebuild \
             off with `maybed rebuild {name} --cancel`"
        );
    }
    require_options(&next, &info, &asked)?;
    for file in files {
        let age = key_source::regular_file(file).and_then(|it| it.modified().ok()?.elapsed().ok());
        ensure!(
            args.no_writers || !misses_an_add(age, settle::prior_add_age(&info)),
            "{} was written before the rebuild of {name} began, and keys were added in between. \
             Dump the keys again, or give --no-writers if the file has those too",
            shown(file)
        );
    }
    Ok(next)
}

/// Whether a dump is older than an add that the rebuild did not get.
fn misses_an_add(dump_age: Option<Duration>, prior_add_age: Option<Duration>) -> bool {
    dump_age.zip(prior_add_age).is_some_and(|(dump, add)| dump > add + FILE_TIME_PRECISION)
}

/// The options asked for, with a capacity that suits the expected keys unless one was given.
pub fn sized(asked: &Options, expected: Option<u64>) -> Options {
    let fitting = expected.map(|keys| asked.capacity_for(keys));
    Options { capacity: asked.capacity.or(fitting), ..asked.clone() }
}

#[cfg(test)]
mod tests {
    use super::{Duration, misses_an_add};

    #[test]
    fn a_dump_must_be_newer_than_the_last_add_before_the_rebuild() {
        let ago = |seconds| Some(Duration::from_secs(seconds));
        assert!(misses_an_add(ago(600), ago(60)));
        assert!(!misses_an_add(ago(30), ago(60)) && !misses_an_add(ago(61), ago(60)));
        assert!(!misses_an_add(ago(600), None) && !misses_an_add(None, ago(60)));
    }
}
