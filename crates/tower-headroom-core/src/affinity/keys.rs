//! Puts together what the head and the body of a request say of its ties.

use bytes::Bytes;
use http::request::Parts;

use super::{Prefix, body::Body, hash, id_hash};
use crate::request::{has_prompt_cache, is_encoded, json};

/// One known piece of state finds a request's home, so a few of the latest are enough.
pub(super) const MAX_STATE: usize = 32;

/// The segments of a path that are followed by the id of something stored.
#[rustfmt::skip]
const COLLECTIONS: [&str; 17] = [
    "responses", "conversations", "completions", "interactions", "threads", "assistants",
    "files", "uploads", "containers", "vector_stores", "cachedContents", "skills",
    "batches", "jobs", "operations", "videos", "evals",
];
/// What follows a collection without being an id.
const ACTIONS: [&str; 3] = ["compact", "input_tokens", "runs"];

/// How the names of headers end in which clients and gateways name a session.
const SESSION_HEADERS: [&str; 6] = [
    "session-id",
    "session_id",
    "session-affinity",
    "conversation-id",
    "conversation_id",
    "conv-id",
];

/// What ties a request to one member of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    /// Up to 32 pieces of account-bound state that the request refers to: those in its path and
    /// settings first, then those in its messages, latest first.
    pub state: Vec<u64>,
    /// Up to 64 prefixes of the conversation, shortest first. Those of a later turn that reach no
    /// further than this one are all among them. A system prompt or tools alone give none.
    pub prefixes: Vec<Prefix>,
    /// The session that a header or `prompt_cache_key` names.
    pub session: Option<u64>,
    /// The request has Anthropic's `thread`, so a later one can continue from its answer's id.
    pub has_thread: bool,
}

impl Keys {
    /// Reads a request in one pass over its body. Pass an empty body for one that is not buffered.
    pub fn read(head: &Parts, body: &Bytes) -> Self {
        let mut found = Body::default();
        if let Some(object) = json::as_object(body).filter(|_| !is_encoded(head)) {
            // What stands before a fault in the body still counts.
            _ = json::read(object, &mut found);
        }

        let mut state = Vec::new();
        let in_body = found
            .in_settings
            .into_iter()
            .chain(found.in_messages.into_iter().rev());
        for hash in ids_in_path(head.uri.path()).chain(in_body) {
            if state.len() < MAX_STATE && !state.contains(&hash) {
                state.push(hash);
            }
        }
        Self {
            state,
            prefixes: match has_prompt_cache(head) {
                true => found.conversation.into_prefixes(),
                false => Vec::new(),
            },
            session: session_in_headers(head).or(found.session),
            has_thread: found.has_thread,
        }
    }
}

fn ids_in_path(path: &str) -> impl Iterator<Item = u64> {
    let segments = path.split(['/', ':']);
    let pairs = segments.clone().zip(segments.skip(1));
    pairs
        .filter(|(collection, id)| COLLECTIONS.contains(collection) && !ACTIONS.contains(id))
        .filter_map(|(_, id)| id_hash(id.as_bytes()))
}

fn session_in_headers(head: &Parts) -> Option<u64> {
    let sessions = head.headers.iter().filter(|(name, value)| {
        !value.is_empty() && SESSION_HEADERS.iter().any(|it| name.as_str().ends_with(it))
    });
    // By name, so that the order of headers makes no difference.
    let (_, value) = sessions.min_by_key(|(name, _)| name.as_str())?;
    Some(hash(value.as_bytes()))
}
