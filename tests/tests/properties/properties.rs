//! What must hold of every run.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tower_headroom::{Report, Workload};

use crate::{
    caller::{Ask, Ending, Plan, Read, SECRET, TENANT},
    provider::{SEND_INDEX, Send},
    replies::Meaning,
    stack::{Layout, Part, Part::*, Stack},
};

const RESENDING: &[Part] = &[Retry, Fallback];
const ADMISSION: &[Part] = &[Pacer, Gate];

/// Timers round up to a millisecond, and a batch lingers for five.
const SLACK: Duration = Duration::from_millis(10);

/// The longest that an answer is read before its caller gets it: until the attempt times out.
const LONGEST_READ: Duration = Duration::from_secs(600 + 120);

/// Under a longer hint, one request may leave to test it.
const LONGEST_HOLD: Duration = Duration::from_secs(600);

/// The failures that open a breaker.
const OUTAGE: usize = 5;

pub(crate) struct Run {
    pub(crate) stack: Stack,
    pub(crate) plans: Vec<Plan>,
    pub(crate) endings: Vec<Ending>,
    pub(crate) sends: Vec<Send>,
}

impl Run {
    pub(crate) fn check(&self) {
        for (plan, ending) in self.plans.iter().zip(&self.endings) {
            let sends = self.sends_of(plan);
            self.nothing_unsafe_is_resent(plan, &sends);
            self.a_resend_waits_for_its_hint(&sends);
            self.attempts_are_capped(plan, &sends);
            self.the_deadline_holds(plan, &sends, ending);
            self.the_answer_is_intact(plan, &sends, ending);
        }
        for send in &self.sends {
            self.the_request_is_intact(send);
            secrets_stay_where_they_belong(send);
            self.a_held_class_sends_nothing(send);
        }
        self.the_budget_holds();
    }

    fn layout(&self) -> &Layout {
        &self.stack.layout
    }

    fn sends_of(&self, plan: &Plan) -> Vec<&Send> {
        let is_own = |send: &&Send| send.calls.contains(&plan.id);
        self.sends.iter().filter(is_own).collect()
    }

    /// Whether the call's way may depend on other calls, which it joins or follows.
    fn is_shared(&self, plan: &Plan) -> bool {
        match plan.ask {
            Ask::Chat { .. } => self.layout().has(&[Cache]),
            Ask::Embedding => self.layout().has(&[Batch]),
            _ => false,
        }
    }

    fn nothing_unsafe_is_resent(&self, plan: &Plan, sends: &[&Send]) {
        let mut unanswered = 0;
        for pair in sends.windows(2) {
            let meaning = match pair[0].meaning {
                _ if pair[0].answered_at.is_none() => Meaning::Unanswered,
                Meaning::Success if !matches!(pair[0].read, Read::Whole(_)) => Meaning::Unanswered,
                meaning => meaning,
            };
            unanswered += usize::from(meaning == Meaning::Unanswered);
            assert!(
                plan.ask == Ask::Get || unanswered <= 1,
                "{plan:?} {sends:#?}"
            );
            // A timeout may take a success away, and one that cannot be split is of no use.
            let may_be_lost = pair[0].calls.len() > 1 || self.layout().has(&[Timeout]);
            assert!(meaning != Meaning::Success || may_be_lost, "{sends:#?}");
        }

        let may_have_run = |send: &&Send| {
            send.answered_at.is_none()
                || matches!(
                    send.meaning,
                    Meaning::Success | Meaning::Failed | Meaning::Unanswered
                )
        };
        let Some(first) = sends.iter().position(may_have_run) else {
            return;
        };
        let is_deduplicated = |send: &&Send| {
            send.lane() == sends[first].lane() && send.head.headers.contains_key("idempotency-key")
        };
        let is_safe = match plan.ask {
            Ask::Job | Ask::Order => false,
            Ask::KeyedJob => sends[first..].iter().all(is_deduplicated),
            _ => true,
        };
        assert!(is_safe || first == sends.len() - 1, "{plan:?} {sends:#?}");
    }

    fn a_resend_waits_for_its_hint(&self, sends: &[&Send]) {
        // A retry layer above a fallback hears only the hint of the answer that it is given.
        if self.layout().has_above(&[Retry], &[Fallback]) {
            return;
        }
        // A timeout's error says nothing of the hint that the layer below it was waiting for.
        if self.layout().has_above(RESENDING, &[Timeout])
            && self.layout().has_above(&[Timeout], RESENDING)
        {
            return;
        }
        for (index, send) in sends.iter().enumerate() {
            if let (Some(at), Some(hint)) = (send.answered_at, send.hint)
                && let Some(next) = sends[index + 1..]
                    .iter()
                    // Those who go on by themselves know nothing of what their batch has heard.
                    .take_while(|it| it.calls == send.calls)
                    .find(|it| it.lane() == send.lane())
            {
                assert!(next.at - at >= hint, "{send:?} {next:?} in {sends:#?}");
            }
        }
    }

    /// A hint holds only its request if the headers show room, or if that has failed before.
    fn a_held_class_sends_nothing(&self, refused: &Send) {
        let admits_each_send = self.layout().has(ADMISSION)
            && !self
                .layout()
                .has_above(ADMISSION, &[Cache, Batch, Fallback, Retry]);
        if let (Some(at), Some(hint)) = (refused.answered_at, refused.hint)
            && admits_each_send
            && refused.meaning == Meaning::Throttled
            && !refused.has_quota
            && (self.sends.iter().filter(|it| it.at < refused.at))
                .all(|it| it.calls.iter().all(|id| !refused.calls.contains(id)))
        {
            for send in self.sends.iter().filter(|it| it.class() == refused.class()) {
                let is_early = send.at > at && send.at - at < hint.min(LONGEST_HOLD);
                assert!(!is_early, "{send:?} after {refused:?}");
            }
        }
    }

    /// Whether the lane may have been down or dry, so that `send` only tested it on behalf of all.
    fn may_be_a_probe(&self, send: &Send) -> bool {
        let Some(answered_at) = send.answered_at.filter(|_| self.layout().has(ADMISSION)) else {
            return self.layout().has(ADMISSION);
        };
        // Above a fallback, one lane stands for all of a call's targets.
        let is_blurred = self
            .layout()
            .has_above(ADMISSION, &[Fallback, Batch, Timeout]);
        let earlier = (self.sends.iter())
            .filter(|it| it.lane() == send.lane() && it.at <= answered_at + LONGEST_READ);
        match send.meaning {
            _ if is_blurred => true,
            meaning if meaning.is_outage() => {
                earlier.filter(|it| it.meaning.is_outage()).count() >= OUTAGE
            }
            _ => {
                earlier
                    .filter(|it| it.meaning == Meaning::Throttled)
                    .count()
                    > 1
            }
        }
    }

    fn attempts_are_capped(&self, plan: &Plan, sends: &[&Send]) {
        let cap = match plan.workload {
            _ if !self.layout().has(&[Retry]) => 1,
            Workload::Interactive => 2,
            Workload::Background => 8,
        };
        // Probes count. Each fallback target has attempts of its own, and a merged call too.
        for send in sends {
            let is_alike = |it: &&&Send| it.calls == send.calls && it.lane() == send.lane();
            let cap = if send.calls.len() > 1 { 8 } else { cap };
            // Finding a pool's member closed costs no attempt.
            let is_closed = |it: &&Send| is_alike(&it) && it.meaning == Meaning::Closed;
            let cap = cap + usize::from(self.layout().has(&[Pool]) && sends.iter().any(is_closed));
            assert!(
                sends.iter().filter(is_alike).count() <= cap,
                "{plan:?} {sends:#?}"
            );
        }
        assert!(plan.ask != Ask::Order || sends.len() <= 1, "{sends:#?}");
    }

    fn the_deadline_holds(&self, plan: &Plan, sends: &[&Send], ending: &Ending) {
        let deadline = match (plan.deadline, plan.workload, sends.first()) {
            _ if self.is_shared(plan) => return,
            (Some(wait), ..) => plan.start + wait,
            (None, Workload::Interactive, _) => plan.start + Duration::from_secs(10),
            (None, Workload::Background, Some(first)) => first.at + Duration::from_secs(600),
            (None, Workload::Background, None) => return,
        };
        let in_time = |at: Instant| at <= deadline + SLACK;
        assert!(
            sends.iter().all(|send| in_time(send.at)),
            "{plan:?} {sends:#?}"
        );

        // Past the deadline, only a call in flight may keep its caller.
        let (Ending::Answered { at, .. } | Ending::Failed { at }) = *ending else {
            return;
        };
        let was_in_flight = |send: &&Send| {
            let is_slow = !matches!(send.read, Read::Nothing) && send.hint.is_none();
            let reading = if is_slow {
                LONGEST_READ
            } else {
                Duration::ZERO
            };
            (send.answered_at).is_none_or(|answered| at <= answered + reading + SLACK)
        };
        assert!(
            in_time(at) || sends.last().is_some_and(was_in_flight),
            "{plan:?} ended {at:?} {sends:#?}"
        );
    }

    /// Counts the resends after a failure that no hint, pacer or breaker makes free.
    fn the_budget_holds(&self) {
        let layout = self.layout();
        if !layout.has(&[Budget])
            || layout.has(&[Batch])
            || layout.has_above(&[Retry, Fallback], &[Budget])
        {
            return;
        }
        let (mut requests, mut retries) = (0, Vec::new());
        for plan in &self.plans {
            let sends = self.sends_of(plan);
            for (index, send) in sends.iter().enumerate() {
                match sends[..index].iter().rfind(|it| it.lane() == send.lane()) {
                    None => requests += 1,
                    Some(last) if last.meaning.is_outage() && !self.may_be_a_probe(last) => {
                        retries.push(*send)
                    }
                    Some(_) => {}
                }
            }
        }
        let mut lanes: Vec<_> = retries.iter().map(|send| send.lane()).collect();
        lanes.sort_unstable();
        lanes.dedup();
        let start = self.plans.iter().map(|plan| plan.start).min().unwrap();
        let span = retries
            .iter()
            .map(|send| send.at - start)
            .max()
            .unwrap_or_default();
        let floors = lanes.len() as u64 * (span.as_secs() / 10 + 2);
        let allowed = requests * u64::from(self.stack.budget_percent) / 100
            + floors * u64::from(self.stack.budget_floor);
        assert!(
            retries.len() as u64 <= allowed,
            "{allowed} allowed: {retries:#?}"
        );
    }

    fn the_request_is_intact(&self, send: &Send) {
        assert_eq!(
            send.head.headers["content-length"],
            send.body.len().to_string()
        );
        if let [id] = send.calls[..] {
            assert_eq!(send.body, self.plans[id].body(&send.model));
        }
    }

    fn the_answer_is_intact(&self, plan: &Plan, sends: &[&Send], ending: &Ending) {
        let Ending::Answered { head, read, .. } = ending else {
            return;
        };
        let report = head.extensions.get::<Report>();
        if let Some(report) =
            report.filter(|_| !self.is_shared(plan) && !self.layout().has(&[Timeout]))
        {
            assert_eq!(report.attempts() as usize, sends.len(), "{sends:#?}");
        }
        let Some(index) = head.headers.get(SEND_INDEX) else {
            // What follows a redirect is no send of a call.
            if plan.ask == Ask::Order && !sends.is_empty() {
                return;
            }
            assert!(report.unwrap().is_local(), "{head:?}");
            return;
        };
        let source = &self.sends[index.to_str().unwrap().parse::<usize>().unwrap()];
        let is_twin = self.is_shared(plan) && source.body == plan.body(&source.model);
        assert!(
            source.calls.contains(&plan.id) || is_twin,
            "{plan:?} {source:?}"
        );
        match read {
            Read::Nothing => {}
            Read::Whole(part) if source.calls.len() > 1 && source.meaning == Meaning::Success => {
                let part: Value = serde_json::from_slice(part).unwrap();
                assert_eq!(
                    part["data"],
                    serde_json::json!([{"index": 0, "embedding": [plan.id]}])
                );
            }
            // Each member gets a copy of as much of a failure as came.
            _ if source.calls.len() > 1 && !matches!(source.read, Read::Whole(_)) => {}
            read => assert_eq!(*read, source.read, "{plan:?} {source:?}"),
        }
    }
}

/// Each origin sees only its own key, and none sees a tenant's name.
fn secrets_stay_where_they_belong(send: &Send) {
    let head = &send.head;
    let values = head.headers.values().map(|it| it.to_str().unwrap());
    let mut sent = values.collect::<Vec<_>>().join("\n");
    sent += &format!("\n{}\n{}", head.uri, String::from_utf8_lossy(&send.body));
    assert!(!sent.contains(TENANT), "{sent}");
    match head.uri.host().unwrap().split_once('.').unwrap().0 {
        "api" => assert!(!sent.contains("-key"), "{sent}"),
        name => {
            assert_eq!(head.headers["authorization"], format!("Bearer {name}-key"));
            assert!(
                !sent.contains(SECRET) && sent.matches("-key").count() == 1,
                "{sent}"
            );
        }
    }
}
