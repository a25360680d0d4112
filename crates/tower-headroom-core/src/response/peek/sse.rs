//! Looks for an error among the server-sent events that come before any output.

use std::borrow::Cow;

use sse_core::{SseDecoder, SseEvent};

use super::{
    Progress,
    event::{self, Outcome},
};

#[derive(Default)]
pub(super) struct SsePeek {
    decoder: SseDecoder,
    outcome: Option<Outcome>,
}

impl SsePeek {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Progress {
        self.outcome = next_outcome(&mut self.decoder, bytes);
        match self.outcome {
            Some(_) => Progress::Done,
            None => Progress::More,
        }
    }

    pub(super) fn error(&self) -> Option<Cow<'_, str>> {
        match &self.outcome {
            Some(Outcome::Error(error)) => Some(Cow::Borrowed(error)),
            Some(_) => None,
            None => match self.unfinished_event()? {
                Outcome::Error(error) => Some(Cow::Owned(error)),
                _ => None,
            },
        }
    }

    pub(super) fn ends_in_output(&self) -> bool {
        matches!(self.unfinished_event(), Some(Outcome::Output))
    }

    /// A body may end without the blank line that closes its last event.
    fn unfinished_event(&self) -> Option<Outcome> {
        next_outcome(&mut self.decoder.clone(), b"\n\n")
    }
}

fn next_outcome(decoder: &mut SseDecoder, mut bytes: &[u8]) -> Option<Outcome> {
    std::iter::from_fn(|| decoder.next(&mut bytes)).find_map(|event| match event {
        Ok(SseEvent::Message(message)) => event::judge(&message.event, message.data),
        Ok(SseEvent::Retry(_)) => None,
        Err(_too_large) => Some(Outcome::Output),
    })
}
