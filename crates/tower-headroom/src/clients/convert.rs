//! Between reqwest's types and `http`'s, on either side of the layers. No body is copied.

use futures_util::FutureExt;
use http::{Extensions, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use reqwest::{ResponseBuilderExt, Url};
use tower::{ServiceExt, util::BoxCloneSyncService};

use super::origin::CallerUri;
use crate::{Body, HttpService, engine::SendError};

/// Where a response came from, after any fallback or redirect.
#[derive(Clone)]
struct AnsweredBy(Url);

/// The user's layers over a transport that fails with an `E`.
pub(super) struct Stack<E>(BoxCloneSyncService<Request<Body>, Response<Body>, SendError<E>>);

impl<E: From<reqwest::Error> + 'static> Stack<E> {
    pub(super) fn new(layers: impl HttpService<Error = SendError<E>>) -> Self {
        let layers = layers.map_response(|response| response.map(Body::new));
        Self(BoxCloneSyncService::new(layers))
    }

    /// Sends `request` through the layers, which see `options` as its extensions.
    pub(super) async fn send(
        &self,
        request: reqwest::Request,
        options: Extensions,
    ) -> Result<reqwest::Response, E> {
        let url = request.url().clone();
        // The timeout travels among the extensions, so each attempt gets the whole of it.
        let mut request = Request::try_from(request)?.map(from_reqwest_body);
        let uri = CallerUri(request.uri().clone());
        request.extensions_mut().extend(options);
        request.extensions_mut().insert(uri);

        let response = self.0.clone().oneshot(request).await;
        let mut response = response.map_err(SendError::into_inner)?;
        let answered_by = response.extensions_mut().remove();
        let url = answered_by.map_or(url, |AnsweredBy(url)| url);
        Ok(into_reqwest_response(
            response.map(reqwest::Body::wrap),
            url,
        ))
    }
}

impl<E> Clone for Stack<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) fn into_reqwest_request(request: Request<Body>) -> reqwest::Result<reqwest::Request> {
    let is_empty = request.body().is_end_stream();
    let mut request = reqwest::Request::try_from(request.map(into_reqwest_body))?;
    if is_empty {
        *request.body_mut() = None;
    }
    Ok(request)
}

pub(super) fn from_reqwest_response(response: reqwest::Response) -> Response<Body> {
    let url = AnsweredBy(response.url().clone());
    let mut response = Response::from(response).map(Body::new);
    response.extensions_mut().insert(url);
    response
}

pub(super) fn into_reqwest_response(
    mut response: Response<reqwest::Body>,
    url: Url,
) -> reqwest::Response {
    // Only a response builder can make the extension that reqwest takes its URL from.
    if let Some(extensions) = Response::builder().url(url).extensions_mut() {
        response.extensions_mut().extend(std::mem::take(extensions));
    }
    response.into()
}

fn from_reqwest_body(mut body: reqwest::Body) -> Body {
    if body.as_bytes().is_none() {
        return Body::new(body);
    }
    // A body in memory gives all its bytes in its first frame, at once.
    let frame = body.frame().now_or_never().flatten();
    let bytes = frame.and_then(|frame| frame.ok()?.into_data().ok());
    bytes.unwrap_or_default().into()
}

fn into_reqwest_body(body: Body) -> reqwest::Body {
    // reqwest follows a 307, and middleware can sign a body, only if it is given as bytes.
    match body.is_whole() && body.size_hint().exact().is_some() {
        true => body.buffered().clone().into(),
        false => reqwest::Body::wrap(body),
    }
}
