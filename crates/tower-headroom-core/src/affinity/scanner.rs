//! Finds the state that an answer creates, as its body flows past.

use std::{fmt, ops::ControlFlow};

use http::HeaderMap;

use super::{
    Keys, content_hash, id_hash,
    tokens::{Token, Tokenizer, unescape},
};
use crate::{coding::Decoder, media::Media};

/// State lies no deeper than this, and one document has no more items worth remembering.
const MAX_DEPTH: usize = 12;
const MAX_PENDING: usize = 256;

/// The `object` or `type` of what a later request can refer to by its id.
#[rustfmt::skip]
const STORED_KINDS: [&str; 16] = [
    "response", "conversation", "interaction", "thread", "assistant",
    "file", "upload", "container", "container.file", "vector_store", "skill",
    "batch", "message_batch", "fine_tuning.job", "video", "eval",
];
/// How such an id begins, for servers that leave the kind out.
const STORED_IDS: [&str; 6] = ["resp_", "conv_", "file-", "file_", "vs_", "cntr_"];
/// Google gives a path as the `name` of what it stores.
const STORED_NAMES: [&str; 4] = ["files/", "cachedContents/", "batches/", "operations/"];
/// The `object` of an answer that creates nothing, so that the rest need not be read.
const STATELESS_KINDS: [&str; 4] = [
    "chat.completion",
    "chat.completion.chunk",
    "text_completion",
    "list",
];

/// Finds the state that an answer creates, in JSON or in a stream, under the hashes of
/// [`Keys::state`](super::Keys::state).
///
/// Ids that nothing can refer to are left out: those of chat completions, of messages outside a
/// thread, and of responses that are not stored. How the body is compressed or split makes no
/// difference.
pub struct StateScanner {
    decoder: Decoder,
    tokenizer: Tokenizer,
    document: Document,
}

impl StateScanner {
    /// A scanner for the body of a response with these headers.
    pub fn new(headers: &HeaderMap) -> Self {
        Self {
            decoder: match Media::of(headers) {
                Media::Binary | Media::AwsEvents => Decoder::Stopped,
                _ => Decoder::new(headers),
            },
            tokenizer: Tokenizer::default(),
            document: Document::default(),
        }
    }

    /// Takes the request into account. In a thread the id of a message is state too, which the
    /// answer does not show.
    #[must_use]
    pub fn answering(mut self, request: &Keys) -> Self {
        self.document.is_in_thread = request.has_thread;
        self
    }

    /// Scans the next bytes of the body. A stream may repeat a piece of state, and so may `found`.
    pub fn feed(&mut self, chunk: &[u8], mut found: impl FnMut(u64)) {
        self.decoder.feed(chunk, |plain| {
            self.tokenizer
                .feed(plain, |token| self.document.take(token, &mut found));
            match self.document.is_stateless {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
    }
}

// By hand, to keep the body out of logs.
impl fmt::Debug for StateScanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateScanner").finish_non_exhaustive()
    }
}

/// What a member's name says of its value.
#[derive(Clone, Copy, Default, PartialEq)]
enum Member {
    Id,
    Name,
    Kind,
    Store,
    Encrypted,
    /// The id of something stored.
    Reference,
    /// An object whose `id` is a reference.
    Holder,
    /// What an event or an upload is about, which is read like the document itself.
    Subject,
    /// The message that opens Anthropic's stream.
    Message,
    /// The items of a response, which are stored if it is.
    Items,
    /// The caller's own data, or the request repeated.
    Echo,
    #[default]
    Other,
}

impl Member {
    fn named(name: &[u8]) -> Self {
        match name {
            b"id" => Self::Id,
            b"name" => Self::Name,
            b"object" | b"type" => Self::Kind,
            b"store" => Self::Store,
            b"encrypted_content" => Self::Encrypted,
            b"file_id" | b"container_id" | b"conversation_id" | b"thread_id"
            | b"output_file_id" | b"error_file_id" => Self::Reference,
            b"container" | b"conversation" | b"thread" => Self::Holder,
            b"response" | b"interaction" | b"file" => Self::Subject,
            b"message" => Self::Message,
            b"output" | b"item" => Self::Items,
            b"input" | b"args" | b"arguments" | b"tools" | b"metadata" | b"instructions" => {
                Self::Echo
            }
            _ => Self::Other,
        }
    }
}

/// An open object or array.
struct Level {
    /// The member that it is the value of. The elements of an array share the array's.
    within: Member,
    is_object: bool,
    /// The member whose value comes next. It is `None` where a name does.
    member: Option<Member>,
}

/// The JSON answer, or the current event of a stream.
#[derive(Default)]
struct Document {
    levels: Vec<Level>,
    /// Open brackets within a value that is not read.
    skipped: usize,
    /// Ids that count only if the document turns out to be about something stored.
    pending: Vec<u64>,
    is_of_stored_kind: bool,
    is_in_thread: bool,
    /// The response has `"store": false`. This and the next hold for the rest of the body.
    is_unstored: bool,
    is_stateless: bool,
}

impl Document {
    fn take(&mut self, token: Token<'_>, found: &mut impl FnMut(u64)) {
        match token {
            _ if self.is_stateless => {}
            Token::Open { is_object } => self.open(is_object),
            Token::Close if self.skipped > 0 => self.skipped -= 1,
            Token::Close => self.close(found),
            _ if self.skipped > 0 => {}
            _ => {
                let Some(level) = self.levels.last_mut().filter(|it| it.is_object) else {
                    return;
                };
                match (token, level.within, level.member) {
                    (Token::Comma, ..) => level.member = None,
                    (Token::String(name), _, None) => level.member = Some(Member::named(name)),
                    (Token::String(value), within, Some(member)) => {
                        self.read(within, member, value, found)
                    }
                    (Token::False, Member::Subject, Some(Member::Store)) => self.is_unstored = true,
                    _ => {}
                }
            }
        }
    }

    fn open(&mut self, is_object: bool) {
        let within = match self.levels.last() {
            None => Member::Subject,
            Some(parent) if !parent.is_object => parent.within,
            Some(parent) => match parent.member.unwrap_or_default() {
                // Further down, these names mean other things.
                Member::Subject | Member::Items if parent.within != Member::Subject => {
                    Member::Other
                }
                member => member,
            },
        };
        if self.skipped > 0 || within == Member::Echo || self.levels.len() == MAX_DEPTH {
            self.skipped += 1;
            return;
        }
        // An event has a `response` or an `item` only in an API that stores them.
        self.is_of_stored_kind |= is_object
            && self.levels.len() == 1
            && matches!(within, Member::Subject | Member::Items);
        let member = None;
        self.levels.push(Level {
            within,
            is_object,
            member,
        });
    }

    fn close(&mut self, found: &mut impl FnMut(u64)) {
        self.levels.pop();
        if self.levels.is_empty() {
            let is_stored = std::mem::take(&mut self.is_of_stored_kind) && !self.is_unstored;
            self.pending.drain(..).filter(|_| is_stored).for_each(found);
        }
    }

    fn read(
        &mut self,
        within: Member,
        member: Member,
        written: &[u8],
        found: &mut impl FnMut(u64),
    ) {
        let is = |kinds: &[&str]| kinds.iter().any(|it| it.as_bytes() == written);
        let id = || id_hash(unescape(written)?.as_bytes());
        let state = match (within, member) {
            (Member::Subject, Member::Kind) => {
                self.is_of_stored_kind |= is(&STORED_KINDS);
                self.is_stateless = is(&STATELESS_KINDS);
                None
            }
            (Member::Subject | Member::Message, Member::Id) if self.is_in_thread => id(),
            (Member::Subject | Member::Items, Member::Id) => {
                self.is_of_stored_kind |= STORED_IDS
                    .iter()
                    .any(|it| written.starts_with(it.as_bytes()));
                if self.pending.len() < MAX_PENDING {
                    self.pending.extend(id());
                }
                None
            }
            (Member::Subject, Member::Name) => unescape(written)
                .filter(|name| STORED_NAMES.iter().any(|it| name.contains(it)))
                .and_then(|_| id()),
            (Member::Items, Member::Encrypted) => {
                unescape(written).and_then(|it| content_hash(it.as_bytes()))
            }
            (Member::Holder, Member::Id)
            | (Member::Subject, Member::Holder)
            | (_, Member::Reference) => id(),
            _ => None,
        };
        state.into_iter().for_each(found);
    }
}
