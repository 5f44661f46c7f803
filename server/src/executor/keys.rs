//! Key requests, cut into runs so that no lock is held and no thread is kept for long.

use maybed_engine::{Blocked, Error as EngineError, RUN_KEYS, Retry, Target};
use maybed_filter::Change;
use maybed_protocol::{
    AfterRefusal, Answer, Answers, Error, ErrorCode, IfMissing, KeyOp, KeyRequest, Options, Reply,
};

use super::Executor;
use crate::config::MissingFilters;

/// What a run costs besides its keys, in keys.
pub(super) const RUN_WORK: usize = 8;
/// What changing a key costs, in checks. During a snapshot it is more still.
pub(super) const CHANGE_WORK: usize = 8;
/// A reply repeats its error for each refused key. Past this size it names only the error's code.
const MAX_REFUSAL_BYTES: usize = 1 << 20;

impl Executor<'_> {
    pub(super) async fn keys(&mut self, request: &KeyRequest<'_>) -> Result<Reply, Error> {
        if request.op == KeyOp::Count {
            return Box::pin(self.count(request)).await;
        }
        let target = Target::new(request.name, request.family);
        self.keys_after(request, target, Vec::with_capacity(request.keys.len())).await
    }

    /// Goes on with a request whose first keys have got `values`.
    pub(super) async fn keys_after(
        &mut self,
        request: &KeyRequest<'_>,
        mut target: Target<'_>,
        values: Vec<Answer>,
    ) -> Result<Reply, Error> {
        let (keys, change) = (request.keys, change_of(request.op));
        let mut answers = Answers { values, refusal: None };
        let mut retry = Retry::default();
        loop {
            self.pace(RUN_WORK).await;
            let start = answers.values.len();
            let run = start..keys.len().min(start + RUN_KEYS);
            let engine = &*self.engine;
            let progress = engine.namespace.progress.count();
            let (claim, out) = (self.claim.as_deref_mut(), &mut answers.values);
            let outcome = match change {
                None => engine.keys.check(&mut target, claim.as_deref(), keys.slice(run), out),
                Some(change) => engine.keys.change(&mut target, claim, change, (keys, run), out),
            };
            self.ticket.merge(target.ticket);
            if answers.values.len() > start {
                retry.note_progress();
            }
            let more = match outcome {
                Ok(()) => true,
                Err(Blocked::Failed(EngineError::NoSuchFilter(_)))
                    if denies_missing(request, self.missing_filters()) =>
                {
                    self.shared.meters.count_missing_checks(keys.len() - answers.values.len());
                    answers.values.resize(keys.len(), Answer::No);
                    true
                }
                Err(Blocked::Backlog(ticket)) if Box::pin(self.may_overdraw(ticket)).await => {
                    target.overdraw();
                    true
                }
                Err(blocked) => {
                    Box::pin(self.after_block(request, blocked, progress, &mut retry, &mut answers))
                        .await?
                }
            };
            let key_work = if change.is_some() { CHANGE_WORK } else { 1 };
            self.count_work((answers.values.len() - start) * key_work);
            if !more || answers.values.len() == keys.len() {
                return Ok(Reply::Answers(answers));
            }
        }
    }

    /// Returns whether to go on with the keys that have no answer yet.
    async fn after_block(
        &mut self,
        request: &KeyRequest<'_>,
        blocked: Blocked,
        progress: u64,
        retry: &mut Retry,
        answers: &mut Answers,
    ) -> Result<bool, Error> {
        let key_count = request.keys.len();
        let outcome = match self.unblock(blocked, progress, retry).await {
            Err(error) if error.code == ErrorCode::NoSuchFilter => match &request.if_missing {
                IfMissing::Fail | IfMissing::AnswerNo => Err(error),
                _ if self.missing_filters() == MissingFilters::Error => Err(error),
                IfMissing::CreateDefault(family) => {
                    self.create_if_missing(request, &Options::redis_defaults(*family)).await
                }
                IfMissing::Create(options) => self.create_if_missing(request, options).await,
            },
            other => other,
        };
        let Err(mut error) = outcome else { return Ok(true) };
        let about_one_key = error.code == ErrorCode::Full;
        if answers.values.is_empty() && !about_one_key {
            return Err(error);
        }
        answers.values.push(Answer::Refused);
        if request.after_refusal == AfterRefusal::Continue && !about_one_key {
            if (key_count - answers.values.len()) * error.message.len() > MAX_REFUSAL_BYTES {
                error.message = format!("{:?}", error.code);
            }
            answers.values.resize(key_count, Answer::Refused);
        }
        answers.refusal = Some(error);
        Ok(request.after_refusal == AfterRefusal::Continue)
    }

    async fn create_if_missing(
        &mut self,
        request: &KeyRequest<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        // Boxed, so that the state of a blocked request stays a small allocation.
        match Box::pin(self.create(request.name, options, None)).await {
            Err(error) if error.code == ErrorCode::Exists => Ok(()),
            other => other,
        }
    }

    async fn count(&mut self, request: &KeyRequest<'_>) -> Result<Reply, Error> {
        let (keys, mut target) = (request.keys, Target::new(request.name, request.family));
        self.pace(keys.len() * 2 + RUN_WORK).await;
        let counts =
            self.retry(|engine, claim| engine.keys.count(&mut target, claim.as_deref(), keys));
        let counts = match counts.await {
            Err(error)
                if error.code == ErrorCode::NoSuchFilter
                    && denies_missing(request, self.missing_filters()) =>
            {
                self.shared.meters.count_missing_checks(keys.len());
                vec![0; keys.len()]
            }
            other => other?,
        };
        Ok(match counts[..] {
            [count] => Reply::Number(count),
            _ => Reply::Many(counts.into_iter().map(Reply::Number).collect()),
        })
    }
}

/// Whether the request gets No from a filter that does not exist.
#[inline]
pub(super) fn denies_missing(request: &KeyRequest, setting: MissingFilters) -> bool {
    matches!(request.if_missing, IfMissing::AnswerNo) && setting == MissingFilters::Redis
}

#[inline]
pub(super) fn change_of(op: KeyOp) -> Option<Change> {
    match op {
        KeyOp::Check | KeyOp::Count => None,
        KeyOp::Add => Some(Change::Add),
        KeyOp::AddNew => Some(Change::AddNew),
        KeyOp::Remove => Some(Change::Remove),
    }
}
