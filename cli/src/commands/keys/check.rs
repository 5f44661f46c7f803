//! `maybed check`.

use std::io::{self, Write};

use maybed_client::State;

use crate::args::filter_name::FilterName;
use crate::args::location;
use crate::files::filter_file;
use crate::input::key_input::{self, Strings};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The filter
    name: FilterName,

    #[command(flatten)]
    input: key_input::Args,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    location: location::Args,
}

#[derive(clap::Args, Clone, Copy)]
#[group(multiple = false)]
struct Selection {
    /// Print only the keys that may be present
    #[arg(long)]
    present: bool,

    /// Print only the keys that are absent
    #[arg(long)]
    absent: bool,

    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { name, input, selection, location } = args;
    input.require_no_file_as_key()?;
    let mut printer = Printer { out: output::stdout(), selection, has_printed: false };
    if location.offline {
        let filter = filter_file::read(name.as_path(), &filter_file::budget())?;
        for batch in input.batches() {
            let (keys, mut answers) = (batch?.keys, Vec::new());
            filter.check(keys.iter(), filter_file::now_ms(), &mut answers);
            printer.print(&keys, &answers)?;
        }
    } else {
        location.on_server(&name, |client| {
            let filter = client.filter(&name);
            if filter.info()?.state == State::Loading {
                output::remark(format_args!("{name} is still loading, so every key gets Yes"));
            }
            let filter = filter.as_async().clone();
            input.batches().pipeline(
                client,
                move |keys| filter.check_many(keys.iter()),
                |keys, answers| Ok(printer.print(keys, answers)?),
            )
        })?;
    }
    Ok(printer.finish()?)
}

struct Printer<W> {
    out: W,
    selection: Selection,
    has_printed: bool,
}

impl<W: Write> Printer<W> {
    fn print(&mut self, keys: &Strings, answers: &[bool]) -> io::Result<()> {
        let Selection { present, absent, json } = self.selection;
        for (key, &yes) in keys.iter().zip(answers) {
            if json {
                let opening =
                    if std::mem::replace(&mut self.has_printed, true) { ',' } else { '[' };
                let key = serde_json::Value::from(output::json_text(key));
                write!(self.out, "{opening}\n  {{\"key\": {key}, \"present\": {yes}}}")?;
                continue;
            }
            match (present || absent, yes) {
                (false, true) => self.out.write_all(b"Yes\t")?,
                (false, false) => self.out.write_all(b"No\t")?,
                (true, _) if yes == present => {}
                (true, _) => continue,
            }
            self.out.write_all(key)?;
            self.out.write_all(b"\n")?;
        }
        self.out.flush()
    }

    fn finish(mut self) -> io::Result<()> {
        if self.selection.json {
            writeln!(self.out, "{}", if self.has_printed { "\n]" } else { "[]" })?;
        }
        self.out.flush()
    }
}
