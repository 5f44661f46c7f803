//! Several teams on one server.

mod commands;
mod logins;
mod nodes;
mod quotas;

use rustix::process::Signal;

use crate::harness::{Connection, Server, wait_until};

/// A section of the settings file. The password is the name with `-secret` after it.
fn user(name: &str, prefixes: &str, right: &str) -> String {
    let prefixes: Vec<_> = prefixes.split(' ').collect();
    format!(
        "[users.{name}]\npassword = '{name}-secret'\nprefixes = {prefixes:?}\nright = '{right}'\n"
    )
}

/// `ann` manages `a:`, `bob` manages `b:`, and `op` has every filter.
fn teams() -> String {
    user("op", "*", "manage") + &user("bob", "b:", "manage") + &user("ann", "a:", "manage")
}

fn configure(server: &mut Server, settings: &str) {
    server.flags.extend(["--config".into(), "maybed.toml".into()]);
    server.write_file("maybed.toml", settings);
}

fn start(settings: &str) -> Server {
    let mut server = Server::unstarted(&["--http", "127.0.0.1:0"]);
    configure(&mut server, settings);
    server.launch();
    server
}

#[track_caller]
fn log_in(server: &Server, user: &str) -> Connection {
    let mut connection = server.connect();
    connection.done(&format!("auth {user} {user}-secret"));
    connection
}

#[track_caller]
fn log_in_to_redis(server: &Server, user: &str) -> Connection {
    let mut connection = server.connect();
    assert_eq!(connection.call(&format!("AUTH {user} {user}-secret")), "+OK\r\n");
    connection
}

/// Returns the line in which the server says how it went.
fn reload(server: &Server, settings: &str) -> String {
    let outcomes = || -> Vec<_> {
        server
            .log()
            .lines()
            .filter(|it| it.contains("reloaded the users") || it.contains("the old users"))
            .map(String::from)
            .collect()
    };
    let earlier = outcomes().len();
    server.write_file("maybed.toml", settings);
    server.signal(Signal::HUP);
    wait_until("the server has read its file", || outcomes().len() > earlier);
    outcomes().remove(earlier)
}
