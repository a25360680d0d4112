//! What can be merged, and how.

use std::fmt;

use bytes::Bytes;
use http::request::Parts;
use tower_headroom_core::{
    embeddings::{self, Inputs, Portion},
    request::Facts,
};

/// A kind of request that a [`BatchLayer`](crate::BatchLayer) can merge.
///
/// Its requests must be harmless to send twice: when an answer cannot be split, each is sent again
/// by itself. The layer sees to the URL, headers, limits and failures.
///
/// ```
/// use bytes::Bytes;
/// use tower_headroom::{BatchKind, BatchLayer, Piece};
///
/// /// An API that takes lines of text, and answers each with a line.
/// struct Lines;
///
/// impl BatchKind for Lines {
///     fn read(&self, head: &http::request::Parts, body: &Bytes) -> Option<Piece> {
///         let is_one_line = head.uri.path() == "/translate" && !body.contains(&b'\n');
///         is_one_line.then(|| Piece::new("", body.clone()))
///     }
///
///     fn merge(&self, pieces: &[Piece]) -> Bytes {
///         pieces.iter().map(Piece::own).collect::<Vec<_>>().join(&b'\n').into()
///     }
///
///     fn split(&self, _: &[Piece], answer: &Bytes) -> Option<Vec<Bytes>> {
///         Some(answer.split(|byte| *byte == b'\n').map(|line| answer.slice_ref(line)).collect())
///     }
/// }
///
/// let layer = BatchLayer::new().kind(Lines);
/// ```
pub trait BatchKind: Send + Sync + 'static {
    /// Takes a request apart, or returns `None` if it is not of this kind.
    fn read(&self, head: &Parts, body: &Bytes) -> Option<Piece>;

    /// The body of one request for two or more pieces, whose [`shared`](Piece::shared) parts are
    /// equal.
    fn merge(&self, pieces: &[Piece]) -> Bytes;

    /// A response body for each piece, in their order, from the decompressed body of a success.
    ///
    /// Return `None` rather than guess. The wrong number of bodies counts as `None`.
    fn split(&self, pieces: &[Piece], answer: &Bytes) -> Option<Vec<Bytes>>;
}

/// One request, as its [`BatchKind`] has taken it apart.
#[derive(Clone)]
pub struct Piece {
    shared: Bytes,
    own: Bytes,
    items: usize,
    pub(super) tokens: u64,
}

impl Piece {
    /// A piece of one item. It is merged only with pieces whose `shared` bytes are the same, so put
    /// every setting there, and only the inputs in `own`.
    pub fn new(shared: impl Into<Bytes>, own: impl Into<Bytes>) -> Self {
        Self {
            shared: shared.into(),
            own: own.into(),
            items: 1,
            tokens: 0,
        }
    }

    /// Sets how many items it counts as, if it has several.
    #[must_use]
    pub fn with_items(self, items: usize) -> Self {
        let items = items.max(1);
        Self { items, ..self }
    }

    /// What it has in common with the rest of its batch.
    pub fn shared(&self) -> &[u8] {
        &self.shared
    }

    /// What it adds to the batch.
    pub fn own(&self) -> &[u8] {
        &self.own
    }

    /// How many items it counts as.
    pub fn items(&self) -> usize {
        self.items
    }

    /// Its request's input tokens, by its [`Cost`](crate::Cost) or else by estimate. The layer
    /// fills this in after [`BatchKind::read`].
    pub fn tokens(&self) -> u64 {
        self.tokens
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Piece")
            .field("items", &self.items)
            .field("tokens", &self.tokens)
            .finish_non_exhaustive()
    }
}

/// OpenAI-compatible embeddings.
pub(super) struct Embeddings;

impl BatchKind for Embeddings {
    fn read(&self, head: &Parts, body: &Bytes) -> Option<Piece> {
        let has_path = head
            .uri
            .path()
            .trim_end_matches('/')
            .ends_with("/embeddings");
        if !(has_path && Facts::read(head, body).is_stateless_inference()) {
            return None;
        }
        let inputs = Inputs::read(body)?;
        Some(Piece::new(inputs.settings, body.slice_ref(inputs.list)).with_items(inputs.count))
    }

    fn merge(&self, pieces: &[Piece]) -> Bytes {
        let settings = pieces.first().map(Piece::shared).unwrap_or_default();
        embeddings::merge(settings, pieces.iter().map(Piece::own)).into()
    }

    fn split(&self, pieces: &[Piece], answer: &Bytes) -> Option<Vec<Bytes>> {
        let portion = |piece: &Piece| Portion {
            rows: piece.items,
            weight: piece.tokens,
        };
        let parts = embeddings::split(answer, &Vec::from_iter(pieces.iter().map(portion)))?;
        Some(parts.into_iter().map(Bytes::from).collect())
    }
}
