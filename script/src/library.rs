//! The functions that library.lua builds on.

use std::rc::Rc;

use mlua::{Error, Function, IntoLua, Lua, LuaString, MultiValue, Result, Table, Value};

use crate::bounds::{Stop, Watch};
use crate::commands;
use crate::pattern::{self, Capture, Syntax};
use crate::reply::CommandError;

/// What errors call a script.
pub const SCRIPT_NAME: &str = "@user_script";
/// The error that Lua raises when its allocator refuses.
const NO_MEMORY: &str = "not enough memory";
/// How far down the stack an error's line is looked for.
const MAX_LIBRARY_LEVELS: usize = 16;

/// Returns the scripts' environment, and the function that runs one.
pub fn load(lua: &Lua, watch: &Rc<Watch>) -> Result<(Table, Function)> {
    let host = lua.create_table()?;
    let watched = watch.clone();
    host.set("caught", lua.create_function(move |lua, error| caught(lua, &watched, error))?)?;
    let watched = watch.clone();
    host.set("search", lua.create_function(move |lua, words| search(lua, &watched, words))?)?;
    let watched = watch.clone();
    host.set(
        "call",
        lua.create_function(move |lua, words| commands::call(lua, &watched, &words))?,
    )?;
    host.set("line", lua.create_function(|lua, ()| Ok(line(lua)))?)?;
    let sha1hex =
        |_: &Lua, text: LuaString| Ok(sha1_smol::Sha1::from(text.as_bytes()).digest().to_string());
    host.set("sha1hex", lua.create_function(sha1hex)?)?;
    let strings = lua.load(include_str!("strings.lua")).set_name("=strings").into_function()?;
    lua.load(include_str!("library.lua")).set_name("=library").call((host, strings))
}

pub fn root_cause(mut error: &Error) -> &Error {
    while let Error::CallbackError { cause, .. } | Error::BadArgument { cause, .. } = error {
        error = cause;
    }
    error
}

/// What a script sees of an error, and whether that is a command's. It raises a stop again.
fn caught(lua: &Lua, watch: &Watch, error: Value) -> Result<(Value, bool)> {
    watch.check()?;
    match &error {
        Value::String(message) if message == NO_MEMORY => Err(watch.stop(Stop::Memory)),
        Value::Error(error) => match root_cause(error) {
            Error::MemoryError(_) => Err(watch.stop(Stop::Memory)),
            Error::RuntimeError(message) => Ok((message.as_str().into_lua(lua)?, false)),
            error => {
                let is_reply = error.downcast_ref::<CommandError>().is_some();
                Ok((error.to_string().into_lua(lua)?, is_reply))
            }
        },
        _ => Ok((error, false)),
    }
}

/// The line that the script is at.
fn line(lua: &Lua) -> Option<usize> {
    (1..MAX_LIBRARY_LEVELS).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(SCRIPT_NAME))
        })?
    })
}

/// Returns what `string.find` does. `first` counts from 1, and is at most one past the end.
fn search(
    lua: &Lua,
    watch: &Watch,
    (subject, pattern, first, syntax): (LuaString, LuaString, usize, LuaString),
) -> Result<MultiValue> {
    let syntax = match &*syntax.as_bytes() {
        b"plain" => Syntax::Plain,
        b"unanchored" => Syntax::Unanchored,
        _ => Syntax::Pattern,
    };
    let (subject, start) = (subject.as_bytes(), first.saturating_sub(1));
    let Some(found) = pattern::find(&subject, &pattern.as_bytes(), start, syntax, watch)? else {
        return Ok(MultiValue::from_iter([Value::Nil]));
    };
    let captures = found.captures.into_iter().map(|capture| match capture {
        Capture::Text(range) => lua.create_string(&subject[range]).map(Value::String),
        Capture::Position(offset) => (offset + 1).into_lua(lua),
        Capture::Open(_) => Err(Error::runtime("unfinished capture")),
    });
    let ends = [found.range.start + 1, found.range.end].map(|position| position.into_lua(lua));
    ends.into_iter().chain(captures).collect()
}
