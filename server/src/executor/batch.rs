//! Requests in a row, as in a batch or a transaction. Small key requests go to the engine together.

use maybed_engine::{Progress, Step, Target};
use maybed_protocol::{KeyOp, Outcomes, Reply, Request};

use super::Executor;
use super::keys::{CHANGE_WORK, RUN_WORK, change_of, denies_missing};
use crate::config::MissingFilters;

impl Executor<'_> {
    /// A batch with a deadline ends before a request that may have to wait. That wait would hold
    /// back the replies before it, and use up the time of those after it.
    pub(super) async fn batch(&mut self, requests: &[Request<'_>]) -> Reply {
        let (outcomes, done) =
            self.each(requests, self.may_cut_batch && self.deadline.applies).await;
        self.batch_cut_at = Some(done).filter(|done| *done < requests.len());
        outcomes.into_reply(&requests[..done])
    }

    /// Also returns how many it has done, which is all unless it `stops_early`.
    pub(super) async fn each(
        &mut self,
        requests: &[Request<'_>],
        stops_early: bool,
    ) -> (Outcomes, usize) {
        let (mut outcomes, mut next, mut most_steps) = (Outcomes::default(), 0, usize::MAX);
        let missing_filters = self.missing_filters();
        let step = |request| step(request, missing_filters);
        while next < requests.len() {
            self.pace(0).await;
            let steps = requests[next..].iter().take(most_steps).map_while(step);
            let answers = &mut outcomes.answers;
            let answered = answers.len();
            let progress = match step(&requests[next]) {
                Some(_) => self.engine.keys.batch(self.claim.as_deref_mut(), steps, answers),
                None => Progress::default(),
            };
            self.ticket.merge(progress.ticket);
            next += progress.steps;
            if progress.missing_keys > 0 {
                self.shared.meters.count_missing_checks(progress.missing_keys);
            }
            let work = if progress.ticket == Default::default() { 1 } else { CHANGE_WORK };
            self.count_work((answers.len() - answered) * work + progress.steps * RUN_WORK / 2);

            let reply = match (progress.begun, requests.get(next)) {
                (Some((key_count, entry)), Some(Request::Keys(request))) => {
                    self.engine.namespace.journal.request(self.ticket);
                    let mut target = Target::new(request.name, request.family);
                    target.bind(entry);
                    let answers = answers.split_off(answers.len() - key_count);
                    self.keys_after(request, target, answers).await.unwrap_or_else(Reply::Error)
                }
                (None, _) if progress.steps == 0 && stops_early => break,
                (None, Some(request)) if progress.steps == 0 => self.reply_to(request).await,
                _ => {
                    most_steps = most_steps.saturating_mul(2);
                    continue;
                }
            };
            match reply {
                Reply::Answers(its)
                    if its.refusal.is_none() && its.values.len() == requests[next].key_count() =>
                {
                    answers.extend(its.values);
                }
                reply => outcomes.others.push((next, reply)),
            }
            // The engine hashes a round's keys before it does any, and the next may be refused too.
            (next, most_steps) = (next + 1, 1);
            if stops_early {
                break;
            }
        }
        (outcomes, next)
    }
}

#[inline]
fn step<'a>(request: &Request<'a>, missing_filters: MissingFilters) -> Option<Step<'a>> {
    let Request::Keys(request) = request else { return None };
    let (name, family, keys) = (request.name, request.family, request.keys);
    let (change, denies_missing) =
        (change_of(request.op), denies_missing(request, missing_filters));
    (request.op != KeyOp::Count).then_some(Step { name, family, change, denies_missing, keys })
}
