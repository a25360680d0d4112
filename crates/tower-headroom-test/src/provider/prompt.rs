//! Reads what the provider needs from a request body.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::HeaderMap;
use serde_json::Value;

use super::api::{Account, Api, Rejection};
use super::dialect::Dialect;
use super::embeddings::Embeddings;

pub(super) struct Prompt {
    pub(super) account: Account,
    pub(super) model: String,
    pub(super) task: Task,
    pub(super) text_bytes: usize,
    /// Input that came already tokenised.
    pub(super) token_ids: u64,
    pub(super) max_tokens: Option<u64>,
    /// A hash of the text, but not of the model.
    pub(super) fingerprint: u64,
}

pub(super) enum Task {
    Chat {
        api: Api,
        stream: bool,
        stream_usage: bool,
    },
    Embed(Embeddings),
}

impl Prompt {
    pub(super) fn parse(
        dialect: Dialect,
        path: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Self, Rejection> {
        let json: Value = serde_json::from_slice(body).map_err(|_| "The body is not JSON.")?;
        let deployment = || path.split_once("/deployments/")?.1.split('/').next();
        let model = json["model"]
            .as_str()
            .or_else(deployment)
            .ok_or("`model` is missing.")?;
        let (account, mut text) = (Account::of(headers), Text::default());
        let task = if path.ends_with("/embeddings") {
            text.add(&json["input"]);
            Task::Embed(Embeddings::parse(&json)?)
        } else {
            let api = Api::of(dialect, path, &json)?;
            let (system, conversation) = match api {
                Api::Responses => ("instructions", "input"),
                _ => ("system", "messages"),
            };
            match &json[conversation] {
                Value::Array(_) => {}
                Value::String(_) if api == Api::Responses => {}
                _ if api == Api::Responses => return Err("`input` is missing.".into()),
                _ => {
                    return Err(
                        "`messages` is missing. This provider serves chat and embeddings.".into(),
                    );
                }
            }
            if let Some(id) = json["previous_response_id"].as_str()
                && api == Api::Responses
                && !id.starts_with(&account.response_prefix())
            {
                return Err(Rejection::UnknownResponse);
            }
            text.add(&json[system]);
            text.add(&json[conversation]);
            Task::Chat {
                api,
                stream: json["stream"] == true,
                stream_usage: json["stream_options"]["include_usage"] == true,
            }
        };
        Ok(Self {
            account,
            model: model.to_owned(),
            task,
            text_bytes: text.bytes,
            token_ids: text.token_ids,
            max_tokens: ["max_tokens", "max_completion_tokens", "max_output_tokens"]
                .iter()
                .find_map(|field| json[field].as_u64()),
            fingerprint: text.hasher.finish(),
        })
    }
}

#[derive(Default)]
struct Text {
    bytes: usize,
    token_ids: u64,
    hasher: DefaultHasher,
}

impl Text {
    fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                self.bytes += text.len();
                text.hash(&mut self.hasher);
            }
            Value::Number(id) => {
                self.token_ids += 1;
                id.hash(&mut self.hasher);
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(_) => ["content", "text"]
                .iter()
                .for_each(|key| self.add(&value[key])),
            Value::Null | Value::Bool(_) => {}
        }
    }
}
