//! Redis's Lua scripts. Each runs as a transaction on its `KEYS`, and its commands are ordinary
//! requests of its caller, so the log holds only what they did.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use maybed_protocol::KeyBuffer;
use maybed_protocol::{
    Answers, Decoder, Error, ErrorCode, Keys, Reply, Request, ScriptCache, ScriptCall,
    ScriptDigest, ScriptOp, escape_name,
};
use maybed_script::{Allowance, Finished, Invocation, Run, Source, Unfinished};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::Executor;
use super::deadline::MAX_SCRIPTS_TIME;
use super::pacing::COMMAND_WORK;
use crate::access::{Caller, is_write};

/// How many scripts of one user may each have a thread.
const MAX_LONG_SCRIPTS: usize = 4;
/// How long a script waits for one, if it has that much time left.
const MAX_THREAD_WAIT: Duration = Duration::from_millis(800);
/// Each attempt repeats the work of those before it.
const MAX_BRIEF_ATTEMPTS: usize = 4;
/// How long the scripts of a caller who may only check can keep writers from their filters.
const MAX_CHECKER_TIME: Duration = Duration::from_millis(50);
/// After a long script, those who have waited for its filters get this long to take them.
const HANDOVER_PAUSE: Duration = Duration::from_millis(2);
const NO_SCRIPT: &[u8] = b"-NOSCRIPT No matching script. Please use EVAL.\r\n";

/// Every user's scripts. The default user's two passwords count as two users.
#[derive(Default)]
pub struct Scripts(Mutex<HashMap<String, [Arc<UserScripts>; 2]>>);

pub struct UserScripts {
    pub cache: Arc<ScriptCache>,
    threads: Semaphore,
}

/// What the scripts of the present request have in common.
pub(super) struct ScriptState {
    user: Arc<UserScripts>,
    allowance: Allowance,
    has_been_long: bool,
    /// How long they have run under the present claim.
    claimed_time: Duration,
}

/// An executor that a script is using.
enum ScriptExecutor<'e, 'a> {
    Idle(&'e mut Executor<'a>),
    /// It is within a command, and comes back with the reply.
    Waiting(BoxFuture<'e, (&'e mut Executor<'a>, Vec<u8>)>),
}

impl Scripts {
    pub fn of(&self, caller: &Caller) -> Arc<UserScripts> {
        let (mut users, index) = (self.0.lock(), usize::from(caller.has_read_only_password()));
        match users.get(caller.user()) {
            Some(known) => known[index].clone(),
            None => users.entry(caller.user().to_owned()).or_default()[index].clone(),
        }
    }
}

impl Default for UserScripts {
    fn default() -> Self {
        Self { cache: Arc::default(), threads: Semaphore::new(MAX_LONG_SCRIPTS) }
    }
}

impl<'a> Executor<'a> {
    /// Whether a part of a transaction may change a filter.
    pub(super) fn may_change(&self, request: &Request) -> bool {
        match request {
            Request::Script(ScriptOp::Run(call)) => !call.read_only && self.caller.may_write(),
            Request::Script(_) => false,
            _ => is_write(request),
        }
    }

    /// Follows the claim of a transaction that has scripts, which `began` before it.
    pub(super) fn start_script_clocks(&mut self, began: Instant) {
        self.deadline.run_from(began.into());
        if let Some(state) = &mut self.script_state {
            state.claimed_time = Duration::ZERO;
        }
    }

    /// A script that is to run has its `KEYS` claimed already.
    pub(super) async fn script(&mut self, op: &ScriptOp<'_>) -> Result<Reply, Error> {
        let mut state = self.script_state.take().unwrap_or_else(|| {
            let bytes = self.shared.config.max_request_bytes;
            let allowance =
                Allowance { time: MAX_SCRIPTS_TIME, command_bytes: bytes, reply_bytes: bytes };
            let user = self.shared.scripts.of(&self.caller);
            Box::new(ScriptState {
                user,
                allowance,
                has_been_long: false,
                claimed_time: Duration::ZERO,
            })
        });
        let (began, time_left) = (Instant::now(), state.allowance.time);
        if self.claim.is_some() && !self.caller.may_write() {
            state.allowance.time =
                time_left.min(MAX_CHECKER_TIME.saturating_sub(state.claimed_time));
        }
        let reply = match *op {
            ScriptOp::Run(ref call) => {
                let charged_before = self.working_memory.bytes();
                let reply = self.run_script(call, &mut state).await;
                self.charge_for_script(charged_before, reply)
            }
            ScriptOp::Load { text } => self.load_script(text, &mut state).await,
            ScriptOp::Exists { digests } => {
                let find = |word| state.user.cache.get(ScriptDigest::parse(word)?);
                let values = digests.iter().map(|word| find(word).is_some().into()).collect();
                Ok(Reply::Answers(Answers { values, refusal: None }))
            }
            ScriptOp::Flush => {
                state.user.cache.clear();
                Ok(Reply::Done)
            }
        };
        // Its waits count too, since its filters stay claimed through them.
        let took = began.elapsed();
        state.allowance.time = time_left.saturating_sub(took);
        state.claimed_time += took;
        state.has_been_long |= took > 5 * HANDOVER_PAUSE;
        self.script_state = Some(state);
        self.pace_time(took).await;
        reply
    }

    pub(super) async fn script_as_transaction(
        &mut self,
        request: &Request<'_>,
    ) -> Result<Reply, Error> {
        // Others get their turn once the filters are free, or they would only queue for them.
        let work = std::mem::take(&mut self.work);
        let replies = self.transaction(std::slice::from_ref(request)).await;
        self.pace(work + COMMAND_WORK).await;
        if self.script_state.as_mut().is_some_and(|it| std::mem::take(&mut it.has_been_long)) {
            sleep(HANDOVER_PAUSE).await;
        }
        Ok(match replies? {
            Reply::Many(mut replies) if replies.len() == 1 => replies.swap_remove(0),
            other => other,
        })
    }

    async fn load_script(&mut self, text: &[u8], state: &mut ScriptState) -> Result<Reply, Error> {
        let (source, keys) = (source(text)?, Keys::default());
        let invocation = Invocation { source, keys, arguments: keys, is_resp3: false };
        let run = Run::new(invocation, &mut state.allowance).only_compiling();
        let finished = self.drive(run, true, &state.user.threads).await?;
        if !finished.reply.is_empty() {
            return Ok(Reply::Bytes(finished.reply));
        }
        state.user.cache.insert(text, true);
        Ok(Reply::Done)
    }

    async fn run_script(
        &mut self,
        call: &ScriptCall<'_>,
        state: &mut ScriptState,
    ) -> Result<Reply, Error> {
        let find = || state.user.cache.get(ScriptDigest::parse(call.script)?);
        let kept = call.by_digest.then(find);
        let (text, is_one_liner) = match &kept {
            None => (call.script, false),
            Some(Some((text, is_one_liner))) => (&**text, *is_one_liner),
            Some(None) => return Ok(Reply::Bytes(NO_SCRIPT.to_vec())),
        };
        let (source, keys, arguments) = (source(text)?, call.keys(), call.arguments());
        let invocation = Invocation { source, keys, arguments, is_resp3: call.is_resp3 };
        let read_only = call.read_only || source.forbids_writes();
        let run = Run::new(invocation, &mut state.allowance);
        let finished = self.drive(run, read_only, &state.user.threads).await?;
        if finished.has_compiled && !call.by_digest {
            state.user.cache.insert(text, false);
        }
        let reply = Reply::Bytes(finished.reply);
        Ok(if is_one_liner { Reply::Many(vec![reply, Reply::Bytes(text.to_vec())]) } else { reply })
    }

    /// Runs a script on this thread while it is brief, and otherwise off the runtime.
    async fn drive(
        &mut self,
        mut run: Run<'_>,
        read_only: bool,
        threads: &Semaphore,
    ) -> Result<Finished, Error> {
        for _ in 0..MAX_BRIEF_ATTEMPTS {
            run.limit_time(self.deadline.time_to_run());
            let mut borrowed = Some(ScriptExecutor::Idle(self));
            let attempt = run
                .attempt_briefly(&mut |words, out| try_now(&mut borrowed, words, read_only, out));
            if let Some(ScriptExecutor::Waiting(command)) = borrowed {
                run.supply(&command.await.1);
            }
            match attempt {
                Ok(finished) => return Ok(finished),
                Err(Unfinished::Waiting) => {}
                Err(Unfinished::TooLong) => break,
            }
        }
        let (began, time_left) = (Instant::now(), run.limit_time(self.deadline.time_to_run()));
        let Ok(_permit) = timeout(MAX_THREAD_WAIT.min(time_left), threads.acquire()).await else {
            let message = format!(
                "the script was stopped, and its writes so far stand: its user has \
                {MAX_LONG_SCRIPTS} other long scripts running"
            );
            return Err(Error::new(ErrorCode::Overloaded, message));
        };
        run.limit_time(time_left.saturating_sub(began.elapsed()));
        let runtime = Handle::current();
        Ok(block_in_place(|| {
            run.finish(&mut |words, out| {
                runtime.block_on(self.command_of_script(words, read_only, out));
                Poll::Ready(())
            })
        }))
    }

    /// Appends the command's reply.
    async fn command_of_script(&mut self, words: Keys<'_>, read_only: bool, out: &mut Vec<u8>) {
        let (request, format) = Decoder::decode_within_script(words);
        // A script is paced by its time, and giving others a turn would end its attempt.
        let work = std::mem::take(&mut self.work);
        let reply = match self.admit_within_script(&request, read_only) {
            Ok(()) => self.reply_to(&request).await,
            Err(error) => Reply::Error(error),
        };
        self.work = work;
        format.render(&reply, out);
    }

    /// A filter outside the claim would read as missing, and might be another group's.
    fn admit_within_script(&self, request: &Request, read_only: bool) -> Result<(), Error> {
        if !self.caller.permits(request) {
            return Err(self.caller.refusal(request));
        }
        let (mut names, mut undeclared) = (0, None);
        request.for_each_name(&mut |name| {
            names += 1;
            let is_claimed = self.claim.as_ref().is_some_and(|claim| claim.has_name(name));
            undeclared = undeclared.or((!is_claimed).then_some(name));
        });
        let message = match (request, undeclared) {
            (Request::Nothing, _) => return Ok(()),
            _ if names == 0 || matches!(request, Request::Mirror { .. }) => {
                "This Redis command is not allowed from script".to_owned()
            }
            (_, Some(name)) => {
                format!("a script can use only the filters in its KEYS, not {}", escape_name(name))
            }
            _ if read_only && is_write(request) => {
                "Write commands are not allowed from read-only scripts.".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorCode::BadArguments, message))
    }
}

/// Begins a command. If it has to wait, it keeps the executor.
fn try_now(
    borrowed: &mut Option<ScriptExecutor>,
    words: Keys,
    read_only: bool,
    out: &mut Vec<u8>,
) -> Poll<()> {
    let Some(ScriptExecutor::Idle(executor)) =
        borrowed.take_if(|borrowed| matches!(borrowed, ScriptExecutor::Idle(_)))
    else {
        return Poll::Pending;
    };
    let words = KeyBuffer::new(words.iter());
    let mut command: BoxFuture<_> = Box::pin(async move {
        let mut reply = Vec::new();
        executor.command_of_script(words.keys(), read_only, &mut reply).await;
        (executor, reply)
    });
    let Poll::Ready((executor, reply)) =
        command.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    else {
        *borrowed = Some(ScriptExecutor::Waiting(command));
        return Poll::Pending;
    };
    *borrowed = Some(ScriptExecutor::Idle(executor));
    out.extend_from_slice(&reply);
    Poll::Ready(())
}

fn source(text: &[u8]) -> Result<Source<'_>, Error> {
    Source::new(text).map_err(|cause| Error::new(ErrorCode::BadArguments, cause))
}
