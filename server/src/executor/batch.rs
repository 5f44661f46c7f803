//! Requests in a row, as in a batch or a transaction. Small key requests go to the engine together.

use maybed_engine::{Step, Target};
use maybed_protocol::{KeyOp, Outcomes, Reply, Request};

use super::Executor;
use super::keys::{CHANGE_WORK, change_of};

impl Executor<'_> {
    pub(super) async fn each(&mut self, requests: &[Request<'_>]) -> Outcomes {
        let mut outcomes = Outcomes::default();
        let mut next = 0;
        while next < requests.len() {
            let (steps, answers) = (requests[next..].iter().map_while(step), &mut outcomes.answers);
            let answered = answers.len();
            let progress = self.engine.keys.batch(self.claim.as_deref_mut(), steps, answers);
            self.ticket.merge(progress.ticket);
            next += progress.steps;
            let work = if progress.ticket == Default::default() { 1 } else { CHANGE_WORK };
            self.pace((answers.len() - answered) * work + progress.steps).await;

            let reply = match (progress.begun, requests.get(next)) {
                (Some((key_count, entry)), Some(Request::Keys(request))) => {
                    let mut target = Target::new(request.name, request.family);
                    target.bind(entry);
                    let answers = answers.split_off(answers.len() - key_count);
                    self.keys_after(request, target, answers).await.unwrap_or_else(Reply::Error)
                }
                (None, Some(request)) if progress.steps == 0 => self.reply_to(request).await,
                _ => continue,
            };
            match reply {
                Reply::Answers(its)
                    if its.refusal.is_none() && its.values.len() == requests[next].key_count() =>
                {
                    answers.extend(its.values);
                }
                reply => outcomes.others.push((next, reply)),
            }
            next += 1;
        }
        outcomes
    }
}

#[inline]
fn step<'a>(request: &Request<'a>) -> Option<Step<'a>> {
    let Request::Keys(request) = request else { return None };
    let (name, family, keys) = (request.name, request.family, request.keys);
    (request.op != KeyOp::Count).then(|| Step { name, family, change: change_of(request.op), keys })
}
