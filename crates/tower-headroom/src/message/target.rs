//! A place that a request can go instead.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, header::CONTENT_LENGTH, request::Parts};
use http_body::Body as _;
use tower_headroom_core::request;

use super::{Body, Origin};

type Reshape = Arc<dyn Fn(Request<Bytes>) -> Option<Request<Bytes>> + Send + Sync>;
type ReshapeResponse = Arc<dyn Fn(Response<Body>) -> Response<Body> + Send + Sync>;

/// A fallback: another model, at the same provider or at another [`Origin`].
///
/// ```
/// use tower_headroom::{Origin, Target};
///
/// # fn main() -> Result<(), tower_headroom::InvalidOrigin> {
/// let same_account = Target::model("small");
/// let elsewhere = Target::model("spare").at(Origin::new("https://api.example.com")?.bearer("key")?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Target(Arc<Spec>);

#[derive(Clone, Default)]
struct Spec {
    model: Option<String>,
    origin: Option<Origin>,
    reshape: Option<Reshape>,
    reshape_response: Option<ReshapeResponse>,
}

impl Target {
    /// Another model. Only its name changes, in the body or the path.
    pub fn model(name: impl Into<String>) -> Self {
        Self(Arc::new(Spec {
            model: Some(name.into()),
            ..Spec::default()
        }))
    }

    /// The request's own model, at another origin or account.
    pub fn same_model_at(origin: Origin) -> Self {
        Self(Arc::new(Spec {
            origin: Some(origin),
            ..Spec::default()
        }))
    }

    /// Sends the request to `origin`, with its credentials and none of the request's own.
    #[must_use]
    pub fn at(mut self, origin: Origin) -> Self {
        Arc::make_mut(&mut self.0).origin = Some(origin);
        self
    }

    /// Changes the request further, after its model, origin and headers. Return `None` to skip
    /// this target. The length is fixed afterwards.
    #[must_use]
    pub fn reshape(
        mut self,
        reshape: impl Fn(Request<Bytes>) -> Option<Request<Bytes>> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).reshape = Some(Arc::new(reshape));
        self
    }

    /// Changes each response from this target, failures too, for a caller that expects the
    /// primary's form. The verdict has been read by then. The length is fixed afterwards.
    #[must_use]
    pub fn reshape_response(
        mut self,
        reshape: impl Fn(Response<Body>) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).reshape_response = Some(Arc::new(reshape));
        self
    }

    /// The model that it names.
    pub fn model_name(&self) -> Option<&str> {
        self.0.model.as_deref()
    }

    /// Its origin, unless that is the request's own.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()
    }

    /// Whether a request for `model` can come here, and would be a different request if it did.
    pub(crate) fn suits(&self, model: Option<&str>) -> bool {
        let differs =
            self.0.origin.is_some() || self.0.reshape.is_some() || self.model_name() != model;
        differs && (model.is_some() || self.0.model.is_none())
    }

    /// The request for `model` at `origin`, as this target changes it. None if it cannot go there.
    pub(crate) fn adapt(
        target: Option<&Self>,
        (model, origin): (Option<&str>, Option<&Origin>),
        original: &Parts,
        body: &Bytes,
    ) -> Option<(Parts, Bytes)> {
        let (mut head, mut body) = (original.clone(), body.clone());
        if let Some(model) = model {
            (head.uri, body) = request::with_model(original, &body, model)?;
        }
        if let Some(origin) = origin {
            origin.address(&mut head)?;
        }
        if let Some(reshape) = target.and_then(|target| target.0.reshape.as_ref()) {
            (head, body) = reshape(Request::from_parts(head, body))?.into_parts();
            // A client's adapter keeps its own settings there, which a new request would lack.
            let added = std::mem::replace(&mut head.extensions, original.extensions.clone());
            head.extensions.extend(added);
        }
        if original.headers.contains_key(CONTENT_LENGTH)
            || head.headers.contains_key(CONTENT_LENGTH)
        {
            (head.headers.try_insert(CONTENT_LENGTH, body.len().into())).ok()?;
        }
        Some((head, body))
    }

    /// The response as the caller gets it.
    pub(crate) fn adapt_response(&self, mut response: Response<Body>) -> Response<Body> {
        let Some(reshape) = &self.0.reshape_response else {
            return response;
        };
        let extensions = response.extensions().clone();
        response = reshape(response);
        let added = std::mem::replace(response.extensions_mut(), extensions);
        response.extensions_mut().extend(added);
        let length = response.body().size_hint().exact();
        if let (Some(_), Some(length)) = (response.headers_mut().remove(CONTENT_LENGTH), length) {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        response
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("model", &self.0.model)
            .field("origin", &self.0.origin)
            .finish_non_exhaustive()
    }
}
