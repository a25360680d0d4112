//! Which of the providers' APIs a request is for, and whose it is.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use http::HeaderMap;
use serde_json::Value;

use super::dialect::Dialect;

/// Fields of OpenAI's chat requests that Anthropic's Messages API does not know.
const OPENAI_ONLY: [&str; 5] = [
    "max_completion_tokens",
    "n",
    "response_format",
    "stop",
    "stream_options",
];

/// Fields of Anthropic's requests that OpenAI's APIs do not know.
const ANTHROPIC_ONLY: [&str; 2] = ["stop_sequences", "system"];

/// Why a request is turned away before it is metered.
pub(super) enum Rejection {
    /// The dialect has no such endpoint.
    NotFound,
    /// A 400, with this message.
    Invalid(&'static str),
    /// `previous_response_id` names a response that the account did not make.
    UnknownResponse,
}

impl From<&'static str> for Rejection {
    fn from(message: &'static str) -> Self {
        Self::Invalid(message)
    }
}

/// The format of a chat.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Completions,
    Messages,
    Responses,
}

impl Api {
    /// The API at `path`, if `json` is a request in its format. A path that no provider has stands
    /// for the dialect's usual API, and is not checked.
    pub(super) fn of(dialect: Dialect, path: &str, json: &Value) -> Result<Self, Rejection> {
        let api = match (path.rsplit('/').next(), dialect) {
            // Anthropic has an OpenAI-compatible endpoint too.
            (Some("completions"), _) => Self::Completions,
            (Some("messages"), Dialect::Anthropic) => Self::Messages,
            (Some("messages"), _) | (Some("responses"), Dialect::Anthropic) => {
                return Err(Rejection::NotFound);
            }
            (Some("responses"), _) => Self::Responses,
            (_, Dialect::Anthropic) => return Ok(Self::Messages),
            _ => return Ok(Self::Completions),
        };
        api.check(json)?;
        Ok(api)
    }

    fn check(self, json: &Value) -> Result<(), &'static str> {
        let has_any = |fields: &[&str]| fields.iter().any(|field| !json[field].is_null());
        let mut messages = json["messages"].as_array().into_iter().flatten();
        match self {
            Self::Messages if has_any(&OPENAI_ONLY) => Err("A field belongs to OpenAI's chat API."),
            Self::Messages if !json["max_tokens"].is_u64() => Err("`max_tokens` is missing."),
            Self::Messages if messages.any(|m| m["role"] != "user" && m["role"] != "assistant") => {
                Err("A message's role must be `user` or `assistant`.")
            }
            Self::Completions | Self::Responses if has_any(&ANTHROPIC_ONLY) => {
                Err("A field belongs to Anthropic's Messages API.")
            }
            Self::Responses if has_any(&["messages", "max_tokens"]) => {
                Err("The Responses API takes `input` and `max_output_tokens`.")
            }
            _ => Ok(()),
        }
    }
}

/// The owner of a key. Requests with no key share one account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Account(u64);

impl Account {
    pub(super) fn with_key(key: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(key))
    }

    pub(super) fn of(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = || text("authorization")?.strip_prefix("Bearer ");
        let key = text("x-api-key").or(text("api-key")).or_else(bearer);
        Self::with_key(key.unwrap_or_default())
    }

    /// How the ids of the account's responses start.
    pub(super) fn response_prefix(self) -> String {
        format!("resp_{:016x}", self.0)
    }
}
