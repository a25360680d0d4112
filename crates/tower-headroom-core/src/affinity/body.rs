//! Finds the conversation, the session and references to stored state in a JSON request.

use std::collections::VecDeque;

use serde::de::MapAccess;

use super::{
    content_hash, hash, id_hash,
    keys::MAX_STATE,
    prefixes::{Conversation, Digest},
};
use crate::request::json::{Reader, Value};

#[derive(Default)]
pub(super) struct Body {
    pub(super) conversation: Conversation,
    pub(super) in_settings: References,
    pub(super) in_messages: References,
    pub(super) session: Option<u64>,
    pub(super) has_thread: bool,
}

/// The hashes of the latest references.
pub(super) type References = VecDeque<u64>;

fn note(references: &mut References, hash: Option<u64>) {
    references.extend(hash);
    if references.len() > MAX_STATE {
        references.pop_front();
    }
}

/// Whether a field at any depth holds the ids of stored state.
#[rustfmt::skip]
fn holds_ids(name: &[u8]) -> bool {
    matches!(
        name,
        b"previous_response_id" | b"previous_interaction_id" | b"previous_message_id"
            | b"conversation" | b"conversation_id" | b"thread_id" | b"assistant_id"
            | b"container" | b"container_id" | b"vector_store_id" | b"vector_store_ids"
            | b"file_id" | b"file_ids" | b"input_file_id" | b"training_file" | b"validation_file"
            | b"cachedContent" | b"cached_content"
    )
}

impl<'de> Reader<'de> for Body {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"messages" | b"contents" | b"input" => value.read(&mut Messages {
                body: self,
                message: Message::default(),
            }),
            b"model"
            | b"system"
            | b"instructions"
            | b"systemInstruction"
            | b"system_instruction"
            | b"tools"
            | b"toolConfig"
            | b"tool_resources" => {
                let mut digest = Digest::default();
                value.read(&mut Content {
                    digest: &mut digest,
                    references: Some(&mut self.in_settings),
                })?;
                self.conversation.add_preamble(&digest);
                Ok(())
            }
            b"prompt_cache_key" | b"session_id" => value.read(&mut Text(|key: &[u8]| {
                self.session = self.session.max((!key.is_empty()).then(|| hash(key)));
            })),
            b"thread" => value.read(&mut Thread(self)),
            _ if holds_ids(name) => value.read(&mut Ids(&mut self.in_settings)),
            _ => value.skip(),
        }
    }
}

/// Reads a list of messages, or one text in its place.
struct Messages<'a> {
    body: &'a mut Body,
    message: Message,
}

/// What has been seen of one message, or of one item of the Responses API.
#[derive(Default)]
struct Message {
    is_system: bool,
    /// It has a role or type of its own, so the provider need not look up its id.
    is_self_contained: bool,
    id: Option<u64>,
    encrypted: Option<u64>,
}

impl<'de> Reader<'de> for Messages<'_> {
    fn string(&mut self, text: &[u8]) {
        self.body.conversation.messages.add(text);
        self.end_object();
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        let (message, digest) = (&mut self.message, &mut self.body.conversation.messages);
        match name {
            b"role" => value.read(&mut Text(|role: &[u8]| {
                message.is_system = matches!(role, b"system" | b"developer");
                message.is_self_contained = true;
            })),
            b"type" => value.read(&mut Text(|kind: &[u8]| {
                message.is_self_contained |= !matches!(kind, b"item_reference" | b"reasoning");
            })),
            b"id" => value.read(&mut Text(|id: &[u8]| {
                digest.add(id);
                message.id = id_hash(id);
            })),
            b"encrypted_content" => value.read(&mut Text(|content: &[u8]| {
                digest.add(content);
                message.encrypted = content_hash(content);
            })),
            _ => {
                let references = Some(&mut self.body.in_messages);
                Content { digest, references }.field(name, value)
            }
        }
    }

    fn end_object(&mut self) {
        let message = std::mem::take(&mut self.message);
        let id = message.id.filter(|_| !message.is_self_contained);
        note(&mut self.body.in_messages, message.encrypted.or(id));
        self.body.conversation.end_message(message.is_system);
    }
}

/// Hashes the strings in a value, and not its structure: to put a cache marker on a text, a client
/// wraps it in a block, and unwraps it again in the next turn.
struct Content<'a> {
    digest: &'a mut Digest,
    /// It is `None` within the caller's own data, where `file_id` may mean anything.
    references: Option<&'a mut References>,
}

impl<'de> Reader<'de> for Content<'_> {
    fn string(&mut self, text: &[u8]) {
        self.digest.add(text);
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        let digest = &mut *self.digest;
        match (name, self.references.as_deref_mut()) {
            (b"type" | b"cache_control" | b"cachePoint" | b"prompt_cache_breakpoint", _) => {
                value.skip()
            }
            (
                b"input" | b"args" | b"arguments" | b"response" | b"json" | b"parameters"
                | b"input_schema" | b"inputSchema",
                _,
            ) => value.read(&mut Content {
                digest,
                references: None,
            }),
            // Any other address, such as `gs://`, is open to every account.
            (b"fileUri" | b"file_uri", Some(references)) => {
                value.read(&mut Text(|uri: &[u8]| {
                    digest.add(uri);
                    if is_googles_file(uri) {
                        note(references, id_hash(uri));
                    }
                }))
            }
            (_, Some(references)) if holds_ids(name) => {
                let mut found = References::new();
                value.read(&mut Ids(&mut found))?;
                for hash in found {
                    digest.add(&hash.to_le_bytes());
                    note(references, Some(hash));
                }
                Ok(())
            }
            _ => value.read(self),
        }
    }
}

/// `files/abc`, alone or after the API's version.
fn is_googles_file(uri: &[u8]) -> bool {
    let mut parents = uri.rsplit(|byte| *byte == b'/').skip(1);
    parents.next() == Some(b"files") && parents.next().is_none_or(|it| it.starts_with(b"v1"))
}

/// Reads an id, a list of them, or an object that has one.
struct Ids<'a>(&'a mut References);

impl<'de> Reader<'de> for Ids<'_> {
    fn string(&mut self, id: &[u8]) {
        // This asks for a new container.
        if id != b"auto" {
            note(self.0, id_hash(id));
        }
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name == b"id" || holds_ids(name) {
            true => value.read(self),
            false => value.skip(),
        }
    }
}

/// Reads the object that starts or continues a thread.
struct Thread<'a>(&'a mut Body);

impl<'de> Reader<'de> for Thread<'_> {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        self.0.has_thread = true;
        Ids(&mut self.0.in_settings).field(name, value)
    }
}

/// Passes a string to a function.
struct Text<F>(F);

impl<F: FnMut(&[u8])> Reader<'_> for Text<F> {
    fn string(&mut self, text: &[u8]) {
        (self.0)(text);
    }
}
