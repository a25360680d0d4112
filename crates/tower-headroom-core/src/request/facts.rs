//! Puts the path and the body of a request together.

use bytes::Bytes;
use compact_str::CompactString;
use http::{Method, header::CONTENT_ENCODING, request::Parts};
use percent_encoding::percent_decode_str;

use super::abridged::Abridged;
use super::class::{Variant, class_and_resource};
use super::fields::Fields;
use super::route::{Evidence, Route, Work};
use super::{json, multipart, rewrite};
use crate::Estimate;

/// Room for any ARN in use, while a hostile name cannot swell the table of lanes.
const MAX_MODEL_BYTES: usize = 256;

/// Bedrock and Vertex take the service tier from a header.
const TIER_HEADERS: [&str; 3] = [
    "x-amzn-bedrock-service-tier",
    "x-vertex-ai-llm-request-type",
    "x-vertex-ai-llm-shared-request-type",
];

const NO_TOKENS: Estimate = Estimate {
    input: 0,
    max_output: Some(0),
};

/// What the layers need to know of a request. It holds no part of the prompt.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    model: Option<CompactString>,
    estimate: Estimate,
    streams: bool,
    is_inference: bool,
    is_text_generation: bool,
    is_stateless_inference: bool,
    is_cacheable: bool,
    class: u64,
    resource: u64,
}

impl Facts {
    /// Reads a request in one pass over its body. Pass an empty body for one that is not buffered.
    pub fn read(head: &Parts, body: &Bytes) -> Self {
        let route = Route::of(head.uri.path());
        let object = json::as_object(body).map(Abridged::of);
        let mut fields = Fields::default();
        let (model_in_body, is_readable) = read_body(head, body, object.as_ref(), &mut fields);
        let model = route
            .model
            .map(|(name, _)| percent_decode_str(name).decode_utf8_lossy().into())
            .or(model_in_body)
            .filter(|name| !name.is_empty())
            .map(shorten);

        let is_post = head.method == Method::POST;
        let work = route
            .endpoint
            .filter(|&(_, evidence)| is_post && (evidence == Evidence::Enough || model.is_some()))
            .map(|(work, _)| work);
        // A chat under a path that we do not know still spends tokens.
        let is_chat = is_post && model.is_some() && fields.has_dialogue;
        let estimate = match work.or(is_chat.then_some(Work::Generate)) {
            Some(work) => estimate(work, model.as_deref(), &fields),
            None => NO_TOKENS,
        };
        let is_inference = work.is_some() || is_chat;
        let is_stateless_inference = work.is_some() && is_readable && !fields.has_effects;
        let variant = match is_inference {
            true => variant(head, &route, &fields),
            false => Variant::default(),
        };
        let (class, resource) =
            class_and_resource(head, route.model.map(|(name, _)| name), variant);
        Self {
            model,
            estimate,
            streams: fields.stream.unwrap_or(route.streams),
            is_inference,
            is_text_generation: generates_text(work, estimate, &fields),
            is_stateless_inference,
            is_cacheable: is_stateless_inference && !fields.store.unwrap_or(route.stores),
            class,
            resource,
        }
    }

    /// The model, cut to 256 bytes: from the path where the provider routes by it (Gemini, Vertex,
    /// Azure deployments, Bedrock), and otherwise from the `model` field of a JSON or multipart body.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The tokens that the call may spend: none for an upload, a listing or a token count.
    pub fn estimate(&self) -> Estimate {
        self.estimate
    }

    /// Whether the request asks for its answer as a stream.
    pub fn streams(&self) -> bool {
        self.streams
    }

    /// Whether this is a call to a model, stateless or not.
    pub fn is_inference(&self) -> bool {
        self.is_inference
    }

    /// Whether a known endpoint is asked to write text, so that another model could answer too.
    pub fn is_text_generation(&self) -> bool {
        self.is_text_generation
    }

    /// Whether this is an inference call that leaves nothing behind but its answer, so that sending
    /// it twice costs only tokens.
    ///
    /// It is false with server-side tools, a stored conversation or a background job, and whenever
    /// the body cannot be read to rule those out.
    pub fn is_stateless_inference(&self) -> bool {
        self.is_stateless_inference
    }

    /// Whether this is stateless inference whose answer the provider does not store, so that one
    /// answer can serve several callers. The Responses API stores unless `store` is false.
    pub fn is_cacheable(&self) -> bool {
        self.is_cacheable
    }

    /// A hash of the method, the path without its ids, model and query, and the variant: service
    /// tier, speed and server-side tools. It is the same in every process.
    pub fn class(&self) -> u64 {
        self.class
    }

    /// A hash of the first id in the path, or 0 without one. It is the same in every process.
    pub fn resource(&self) -> u64 {
        self.resource
    }
}

fn variant(head: &Parts, route: &Route<'_>, fields: &Fields<'_>) -> Variant {
    let mut variant = fields.variant;
    if route.model.is_some() {
        let tiers = TIER_HEADERS
            .iter()
            .filter_map(|name| head.headers.get(*name));
        tiers.for_each(|tier| variant.add_setting(tier.as_bytes()));
    }
    variant
}

fn generates_text(work: Option<Work>, estimate: Estimate, fields: &Fields<'_>) -> bool {
    let generates = match work {
        Some(Work::Generate) => true,
        // Only a model that writes text takes a cap on its tokens.
        Some(Work::Invoke) => estimate
            .max_output
            .map_or(fields.has_dialogue, |cap| cap > 0),
        _ => false,
    };
    generates && !fields.output.has_media
}

/// Whether the body is compressed, so that its bytes are not what the provider reads.
pub(crate) fn is_encoded(head: &Parts) -> bool {
    let mut codings = head.headers.get_all(CONTENT_ENCODING).into_iter();
    codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

/// Whether the provider may cache the request's prompt, which it does only to generate.
pub(crate) fn has_prompt_cache(head: &Parts) -> bool {
    let endpoint = Route::of(head.uri.path()).endpoint;
    !matches!(endpoint, Some((Work::Encode | Work::Count, _)))
}

/// Returns the model that the body names, and whether all of the body was understood.
fn read_body<'a>(
    head: &Parts,
    body: &[u8],
    object: Option<&'a Abridged<'_>>,
    fields: &mut Fields<'a>,
) -> (Option<CompactString>, bool) {
    if is_encoded(head) {
        return (None, false);
    }
    if let Some(object) = object {
        let is_readable = json::read_abridged(object, fields).is_ok();
        // The model may lie beyond a value that can be skipped but not read, such as `1e999`.
        let literal = (fields.model).or_else(|| match is_readable {
            true => None,
            false => rewrite::model_literals(&object.json)?.pop(),
        });
        let model = literal.and_then(|literal| serde_json::from_str(literal).ok());
        return (model, is_readable);
    }
    match multipart::model_values(&head.headers, body) {
        Some(mut values) => (values.pop().map(CompactString::from_utf8_lossy), true),
        None => (None, false),
    }
}

fn shorten(name: CompactString) -> CompactString {
    if name.len() <= MAX_MODEL_BYTES {
        return name;
    }
    name[..name.floor_char_boundary(MAX_MODEL_BYTES)].into()
}

fn estimate(work: Work, model: Option<&str>, fields: &Fields<'_>) -> Estimate {
    let max_output = match work {
        Work::Count => return NO_TOKENS,
        Work::Encode => Some(0),
        Work::Invoke if model.is_some_and(|name| name.contains("embed")) => Some(0),
        Work::Invoke | Work::Generate => fields.output.max_tokens(),
    };
    let input = fields.prompt.tokens();
    Estimate { input, max_output }
}
