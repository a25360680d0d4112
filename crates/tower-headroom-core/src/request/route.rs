//! What a path says about a call: the kind of work, and sometimes the model.

/// The kind of work that an endpoint does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    /// Reads tokens and writes tokens.
    Generate,
    /// Reads tokens and writes something else: vectors, scores, images or sound.
    Encode,
    /// Either of those, depending on the model.
    Invoke,
    /// Counts tokens, which spends none.
    Count,
}

/// How far the path alone shows that the endpoint belongs to a model API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// Only model APIs have such a path.
    Enough,
    /// Other APIs have such a path too, so the request must also name a model.
    NeedsModel,
}

/// The style of a path that names the model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    /// An Azure deployment or a Bedrock model. The body has no say.
    PathOnly,
    /// A Gemini or Vertex model, which the body may repeat.
    Google,
    /// No other model can be put in its place: a tuned model, an endpoint, or a batch that repeats
    /// the name in each item.
    Fixed,
}

#[derive(Default)]
pub(super) struct Route<'a> {
    pub(super) endpoint: Option<(Work, Evidence)>,
    /// The part of the path that names the model, still percent-encoded.
    pub(super) model: Option<(&'a str, Naming)>,
    /// The answer is a stream unless the body says otherwise.
    pub(super) streams: bool,
    /// The provider stores the answer unless the body says otherwise.
    pub(super) stores: bool,
}

impl<'a> Route<'a> {
    pub(super) fn of(path: &'a str) -> Self {
        let (parents, last) = split_last(path.trim_end_matches('/'));
        Self::google(parents, last)
            .or_else(|| Self::bedrock(parents, last))
            .unwrap_or_else(|| Self::openai_style(parents, last))
    }

    /// `…/models/{model}:{method}`
    fn google(parents: &'a str, last: &'a str) -> Option<Self> {
        let (model, method) = split_at_last(b':', last)?;
        let naming = match (split_last(parents).1, method) {
            ("models", "batchEmbedContents") | ("tunedModels" | "endpoints", _) => Naming::Fixed,
            ("models", _) => Naming::Google,
            _ => return None,
        };
        // Anthropic's token counter on Vertex stands where a model would, and names it in the body.
        let is_counter = model == "count-tokens";
        let work = match method {
            _ if is_counter => Some(Work::Count),
            "generateContent" | "streamGenerateContent" => Some(Work::Generate),
            "embedContent" | "batchEmbedContents" => Some(Work::Encode),
            "predict" | "rawPredict" | "streamRawPredict" => Some(Work::Invoke),
            "countTokens" | "computeTokens" => Some(Work::Count),
            _ => None,
        };
        Some(Self {
            endpoint: work.map(|work| (work, Evidence::Enough)),
            model: (!is_counter).then_some((model, naming)),
            streams: method.starts_with("stream"),
            stores: false,
        })
    }

    /// `…/model/{model}/{action}`, where the model may be an ARN with slashes of its own.
    fn bedrock(parents: &'a str, action: &str) -> Option<Self> {
        let work = match action {
            "converse" | "converse-stream" => Work::Generate,
            "invoke" | "invoke-with-response-stream" => Work::Invoke,
            "count-tokens" => Work::Count,
            _ => return None,
        };
        let (_, model) = parents.split_once("/model/")?;
        Some(Self {
            endpoint: Some((work, Evidence::Enough)),
            model: Some((model, Naming::PathOnly)),
            streams: action.ends_with("stream"),
            stores: false,
        })
    }

    /// OpenAI, Anthropic, Cohere, Ollama and their imitators, with or without an Azure deployment.
    fn openai_style(parents: &'a str, last: &str) -> Self {
        use {Evidence::*, Work::*};

        let parent = match split_last(parents) {
            // A deployment may be called anything, `openai` or `audio` too.
            (rest, _) if split_last(rest).1 == "deployments" => "deployments",
            (_, parent) => parent,
        };
        let endpoint = match (parent, last) {
            ("chat", "completions") => Some((Generate, Enough)),
            (_, "completions") => Some((Generate, NeedsModel)),
            // Below a thread, channel or survey, these names store something.
            (_, "messages" | "responses" | "chat" | "generate") if is_api_root(parent) => {
                Some((Generate, NeedsModel))
            }
            (_, "embeddings" | "moderations" | "rerank") if is_api_root(parent) => {
                Some((Encode, Enough))
            }
            (_, "embeddings" | "embed" | "moderations" | "rerank")
            | ("images", "generations" | "edits" | "variations")
            | ("audio", "speech" | "transcriptions" | "translations") => Some((Encode, NeedsModel)),
            ("messages", "count_tokens") | ("responses", "input_tokens") => Some((Count, Enough)),
            _ => None,
        };
        let deployment = endpoint.and_then(|_| deployment(parents));
        Self {
            endpoint,
            model: deployment.map(|name| (name, Naming::PathOnly)),
            // Ollama streams by default.
            streams: parent == "api" && matches!(last, "chat" | "generate"),
            stores: last == "responses",
        }
    }
}

/// The name in `…/deployments/{name}` or `…/deployments/{name}/{group}`.
fn deployment(parents: &str) -> Option<&str> {
    let (rest, last) = split_last(parents);
    let (rest, before) = split_last(rest);
    match (split_last(rest).1, before) {
        (_, "deployments") => Some(last),
        ("deployments", _) => Some(before),
        _ => None,
    }
}

/// Whether a segment is where an API starts, not one of its resources.
fn is_api_root(segment: &str) -> bool {
    let is_version = segment.strip_prefix('v').is_some_and(|version| {
        let stage = version.trim_matches(|c: char| c.is_ascii_digit());
        matches!(stage, "" | "alpha" | "beta")
    });
    is_version || matches!(segment, "" | "api" | "openai" | "anthropic" | "codex")
}

fn split_last(path: &str) -> (&str, &str) {
    split_at_last(b'/', path).unwrap_or(("", path))
}

/// `rsplit_once`, without a set-up that takes longer than searching one segment.
fn split_at_last(ascii: u8, text: &str) -> Option<(&str, &str)> {
    let at = text.bytes().rposition(|byte| byte == ascii)?;
    Some((&text[..at], &text[at + 1..]))
}
