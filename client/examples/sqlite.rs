//! Guards a SQLite table, and prints the reads saved.
//!
//! `cargo run -p maybed-client --example sqlite --features sqlite-example`

mod local_server;

use std::error::Error;

use maybed_client::Options;
use maybed_client::blocking::{Client, Guard};
use rusqlite::{Connection, OptionalExtension};

const OLD_ROWS: u32 = 1000;
const NEW_ROWS: u32 = 100;
const READS: u32 = 10_000;
const INSERT: &str = "INSERT INTO users VALUES (?1, ?2)";

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let server = local_server::LocalServer::start(local_server::config(directory.path()))?;
    let database = Connection::open_in_memory()?;
    database.execute("CREATE TABLE users (email TEXT PRIMARY KEY, id INTEGER)", ())?;
    for id in 0..OLD_ROWS {
        database.execute(INSERT, (email(id), id))?;
    }

    // A loading filter answers Yes to everything, so it is safe to use from the start.
    let options = Options {
        capacity: Some(10_000),
        prob: Some(0.01),
        loading: Some(true),
        ..Options::default()
    };
    let filter = Client::connect(server.address)?.create("users", &options)?;
    let guard = Guard::new(filter.clone());
    let mut all_emails = database.prepare("SELECT email FROM users")?;
    let emails: Vec<String> =
        all_emails.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?;
    filter.add_many(&emails)?;
    filter.ready()?;

    // The key is acknowledged before the row is committed, so no reader can miss the row.
    for id in OLD_ROWS..OLD_ROWS + NEW_ROWS {
        let commit = || Ok::<_, Box<dyn Error>>(database.execute(INSERT, (email(id), id))?);
        guard.write(email(id), commit)?;
    }

    let mut by_email = database.prepare("SELECT id FROM users WHERE email = ?1")?;
    for id in 0..READS {
        let lookup = || by_email.query_row([email(id)], |row| row.get(0)).optional();
        assert_eq!(guard.read(email(id), lookup)?, (id < OLD_ROWS + NEW_ROWS).then_some(id));
    }
    let saved = guard.counts().skipped;
    println!("{READS} reads found all {} rows; {saved} never reached SQLite", OLD_ROWS + NEW_ROWS);
    Ok(())
}

fn email(id: u32) -> String {
    format!("user{id}@example.com")
}
