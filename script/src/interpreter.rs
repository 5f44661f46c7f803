//! One Lua state, with the scripts that it has compiled.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use mlua::chunk::ChunkMode;
use mlua::{Error, Function, HookTriggers, Lua, LuaOptions, StdLib, Table, Value, VmState};

use crate::allocator::Allocator;
use crate::bounds::{Bounds, Stop, Watch};
use crate::commands::Channel;
use crate::library::{self, SCRIPT_NAME};
use crate::reply::{CommandError, Reply, write_line};
use crate::{Invocation, Source, words};

/// One instruction can take as long as going over all of the script's memory.
const INSTRUCTIONS_PER_CHECK: u32 = 32;
/// Past these, the interpreter is made anew.
const MAX_KEPT_BYTES: usize = 2 << 20;
const MAX_KEPT_SCRIPTS: usize = 256;
/// Leaves room on the line for where the error was.
const MAX_MESSAGE_CHARACTERS: usize = 900;

pub struct Interpreter {
    lua: Lua,
    allocator: Allocator,
    watch: Rc<Watch>,
    /// What scripts see as their globals.
    environment: Table,
    /// The function of that name in library.lua.
    run: Function,
    compiled: RefCell<HashMap<Box<[u8]>, Function>>,
}

/// Why a script has no result.
pub enum Failure {
    Syntax(String),
    /// An error's line, and where in the script it was raised.
    Raised(String, Option<u32>),
    Stopped(Stop),
}

impl Interpreter {
    pub fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
        let watch = Rc::new(Watch::default());
        let (environment, run) = library::load(&lua, &watch)?;
        let (triggers, watched) =
            (HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK), watch.clone());
        lua.set_global_hook(triggers, move |_, _| watched.check().map(|()| VmState::Continue))?;
        Ok(Self {
            allocator: Allocator::of(&lua)?,
            lua,
            watch,
            environment,
            run,
            compiled: RefCell::default(),
        })
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.lua.used_memory() <= MAX_KEPT_BYTES && self.compiled.borrow().len() <= MAX_KEPT_SCRIPTS
    }

    /// Begins an attempt.
    pub fn compile(&self, source: Source, bounds: &Bounds) -> Result<Function, Failure> {
        self.watch.begin(bounds.deadline);
        self.lua.set_memory_limit(self.lua.used_memory() + bounds.memory_bytes)?;
        if let Some(script) = self.compiled.borrow().get(source.text()) {
            return Ok(script.clone());
        }
        // Lua does not verify bytecode.
        let chunk = self.lua.load(source.lua()).set_mode(ChunkMode::Text).set_name(SCRIPT_NAME);
        let script = chunk.set_environment(self.environment.clone()).into_function()?;
        self.compiled.borrow_mut().insert(source.text().into(), script.clone());
        Ok(script)
    }

    /// Returns the script's reply. `seed` decides its random numbers.
    pub fn run(
        &self,
        script: &Function,
        (invocation, seed): (&Invocation, u32),
        mut channel: Channel,
        bounds: &Bounds,
    ) -> Result<Vec<u8>, Failure> {
        let watch = &*self.watch;
        let call_script = || {
            let (keys, arguments) =
                words::arrays(&self.lua, watch, [invocation.keys, invocation.arguments])?;
            channel.serve(|| self.run.call((script, keys, arguments, seed)))
        };
        let outcome = self.allocator.guarded(watch, bounds.memory_bytes, call_script);
        // Its last instructions may have been slow ones.
        let outcome = if bounds.is_brief { outcome } else { watch.check().and(outcome) };
        let (is_resp3, max_bytes) = (invocation.is_resp3, bounds.reply_bytes);
        let outcome = outcome.map_err(Failure::from).and_then(|outcome| match outcome {
            _ if !channel.has_caught_up() => Err(Failure::Stopped(Stop::Diverged)),
            (false, Value::String(message), line) => {
                Err(Failure::Raised(message.to_string_lossy(), line))
            }
            (_, result, _) => {
                let mut reply = Reply { bytes: Vec::new(), max_bytes, is_resp3, watch };
                reply.write(&result, 0)?;
                Ok(reply.bytes)
            }
        });
        watch.cause().map_or(outcome, |stop| Err(Failure::Stopped(stop)))
    }
}

impl Failure {
    pub fn into_reply(self, source: Source) -> Vec<u8> {
        let line = match self {
            Self::Syntax(cause) => format!("ERR Error compiling script (new function): {cause}"),
            Self::Raised(message, None) => message,
            Self::Raised(message, Some(line)) => {
                let digest = sha1_smol::Sha1::from(source.text()).digest();
                format!(
                    "{message:.MAX_MESSAGE_CHARACTERS$} script: {digest}, on {SCRIPT_NAME}:{line}."
                )
            }
            Self::Stopped(stop) => {
                format!("ERR the script was stopped, and its writes so far stand: {stop}")
            }
        };
        let mut reply = Vec::new();
        write_line(b'-', line.as_bytes(), &mut reply);
        reply
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match library::root_cause(&error) {
            Error::SyntaxError { message, .. } => Self::Syntax(message.clone()),
            Error::MemoryError(_) => Self::Stopped(Stop::Memory),
            error => match error.downcast_ref() {
                Some(CommandError(line)) => Self::Raised(line.clone(), None),
                None => Self::Raised(format!("ERR {error}"), None),
            },
        }
    }
}
