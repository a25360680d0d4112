//! What one JSON answer, or one part of a stream, says of the call's outcome.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::media::PINGS;

/// What the reason for an answer's end holds when the generation failed, or was cut by a filter.
/// Another try may well do better.
#[rustfmt::skip]
const FAILED_ENDINGS: [&str; 10] = [
    "error", "timeout", "insufficient", "abort", "cancel", "malformed",
    "filter", "refusal", "guardrail", "sensitive",
];
/// Gemini has many reasons, and only these end a sound answer.
const GEMINI_ENDINGS: [&str; 3] = ["", "STOP", "MAX_TOKENS"];

/// What a part of a stream does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    /// It only keeps the connection alive.
    Nothing,
    Content,
    /// It ends an answer in a stream that has no closing event, so more may follow.
    Finish,
    /// It ends the stream.
    Close,
    Failure,
}

impl Meaning {
    /// By an event's name or `type`.
    pub(super) fn of_name(name: &str) -> Self {
        match name {
            _ if PINGS.contains(&name) => Self::Nothing,
            "error" | "response.error" | "response.failed" | "response.cancelled" => Self::Failure,
            "message_stop"
            | "message-end"
            | "response.completed"
            | "image_generation.completed"
            | "image_edit.completed"
            | "speech.audio.done"
            | "transcript.text.done" => Self::Close,
            _ => Self::Content,
        }
    }
}

/// A value of any type, not yet parsed. `null` is the same as none.
type Member<'a> = Option<&'a RawValue>;

/// The members that tell an outcome, at any level. All else is skipped.
#[derive(Deserialize)]
pub(super) struct Document<'a> {
    #[serde(borrow, alias = "errors")]
    error: Member<'a>,
    r#type: Member<'a>,
    object: Member<'a>,
    status: Member<'a>,
    success: Member<'a>,
    /// Ollama's mark on its last line.
    done: Member<'a>,
    /// Gemini's.
    #[serde(rename = "finishReason")]
    last_reason: Member<'a>,
    finish_reason: Member<'a>,
    #[serde(alias = "stopReason")]
    stop_reason: Member<'a>,
    #[serde(rename = "promptFeedback")]
    prompt_feedback: Member<'a>,
    content: Member<'a>,
    #[serde(alias = "candidates")]
    choices: Option<Vec<Document<'a>>>,
    /// Where Cohere and Anthropic put the reason for a stream's end. Others put text here.
    delta: Member<'a>,
}

impl Document<'_> {
    /// A part that could not be parsed is a failure.
    pub(super) fn meaning(part: Option<Self>) -> Meaning {
        let Some(part) = part.filter(|part| !part.has_failed()) else {
            return Meaning::Failure;
        };
        let mut choices = part.choices.iter().flatten();
        match Meaning::of_name(text(part.r#type)) {
            _ if part.delta_has_failed() => Meaning::Failure,
            Meaning::Content if json(part.done) == "true" => Meaning::Close,
            Meaning::Content if choices.any(|it| it.last_reason.is_some()) => Meaning::Finish,
            meaning => meaning,
        }
    }

    /// Whether it is a result, and not a failure or a job that has yet to finish.
    pub(super) fn is_final_answer(&self) -> bool {
        let is_settled = ["", "completed", "succeeded", "success", "ok"]
            .iter()
            .any(|status| text(self.status).eq_ignore_ascii_case(status));
        // Gemini sometimes stops without a word.
        let is_empty =
            |it: &Self| it.last_reason.is_some() && !json(it.content).contains(r#""parts""#);
        let has_empty_choice = self.choices.iter().flatten().any(is_empty);
        is_settled && json(self.done) != "false" && !has_empty_choice && !self.has_failed()
    }

    fn has_failed(&self) -> bool {
        let is_error = |member| text(member).eq_ignore_ascii_case("error");
        let is_failed_ending = |member| {
            let reason = text(member).to_ascii_lowercase();
            FAILED_ENDINGS.iter().any(|word| reason.contains(word))
        };
        !matches!(json(self.error), "" | "false" | "0" | r#""""# | "{}" | "[]")
            || json(self.success) == "false"
            || [self.r#type, self.object, self.status]
                .into_iter()
                .any(is_error)
            || [self.finish_reason, self.stop_reason]
                .into_iter()
                .any(is_failed_ending)
            || !GEMINI_ENDINGS.contains(&text(self.last_reason))
            || json(self.prompt_feedback).contains(r#""blockReason""#)
            || self.choices.iter().flatten().any(Self::has_failed)
    }

    fn delta_has_failed(&self) -> bool {
        matches!(text(self.r#type), "message-end" | "message_delta")
            && serde_json::from_str::<Document<'_>>(json(self.delta))
                .is_ok_and(|it| it.has_failed())
    }
}

fn json(member: Member<'_>) -> &str {
    member.map_or("", RawValue::get)
}

/// A string without its quotes, and nothing for any other value.
fn text(member: Member<'_>) -> &str {
    let unquoted = json(member).strip_prefix('"');
    unquoted.and_then(|it| it.strip_suffix('"')).unwrap_or("")
}
