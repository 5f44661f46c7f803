//! Finds the flags that would have no effect beside the other arguments.
//!
//! clap's own conflicts do not serve here: they count a variable such as `MAYBED_SERVER` as given,
//! and cannot depend on a value or on two other flags.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, Id};

/// The group of `--server` and the other flags of a connection.
const CONNECTION: &str = "connect";
/// The group of `--column` and the other flags that say how a key file is read.
const READING: &str = "key_file";

/// A message for each such flag of a subcommand.
pub fn find(command: &Command, matches: &ArgMatches) -> Vec<String> {
    let given = |id: &str| is_given(matches, id);
    let is = |name: &str| command.get_name() == name;
    let server = given(CONNECTION).then(|| matches.get_one::<String>("server")).flatten();
    let is_unix = server.is_some_and(|address| address.starts_with("unix:"));
    let reads_no_keys = match command.get_name() {
        "which" => !given("file"),
        "correlate" => !given("keys"),
        "related" | "cluster" => given("links"),
        "recommend" => given("links") && given("history_column"),
        _ => false,
    };
    let workloads = is("bench").then(|| matches.get_raw("workloads")).flatten();
    let all_workloads = |test: fn(&str) -> bool| {
        workloads.clone().is_some_and(|mut names| names.all(|name| test(&name.to_string_lossy())))
    };
    let has_no_echo = !given("bare") && all_workloads(|name| !matches!(name, "limits" | "all"));
    let has_no_bare = all_workloads(|name| !maybed_bench::has_bare_server(name));
    let only_limits = all_workloads(|name| name == "limits");
    let loads_nothing = all_workloads(|name| name == "limits" || name.starts_with("create"));
    let is_untimed = all_workloads(|name| {
        matches!(name, "add" | "beside-load" | "beside-snapshot") || name.starts_with("create")
    });
    // Each rule is an argument or a group, whether it is without effect, and why.
    let rules = [
        (CONNECTION, given("offline"), "--offline uses no server"),
        (CONNECTION, given("filters") || given("filter"), "files are asked, and no server"),
        (CONNECTION, is("advise") && !given("name"), "without a filter's name no server is used"),
        ("tls_ca", is_unix, "a Unix socket has no TLS"),
        (READING, reads_no_keys, "no file of keys is read with it"),
        ("top", given("weights"), "--weights shows every filter"),
        ("all", given("weights"), "--weights shows every filter"),
        ("show", given("json"), "JSON has every key"),
        ("disk_dir", has_no_echo, "only --bare and the workload `limits` use it"),
        ("server_core", has_no_echo, "only --bare and the workload `limits` use it"),
        ("bare", has_no_bare, "it is for the workloads of single-key writes"),
        ("peers", only_limits, "the workload `limits` measures no server"),
        ("fill", loads_nothing, "these workloads fill no filter"),
        ("round_time", is_untimed, "these workloads run until their work is done"),
    ];
    let broken = rules.into_iter().filter(|&(id, applies, _)| applies && given(id));
    broken
        .filter_map(|(id, _, cause)| {
            let members = matches.try_get_many::<Id>(id).ok().flatten().into_iter().flatten();
            let id = members.map(Id::as_str).chain([id]).find(|id| given(id))?;
            let flag = command.get_arguments().find(|flag| flag.get_id() == id)?.get_long()?;
            Some(format!("--{flag} would have no effect: {cause}"))
        })
        .collect()
}

fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.ids().any(|known| known == id)
        && matches.value_source(id) == Some(ValueSource::CommandLine)
}
