//! The responses that a merged call's members get.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header, response::Parts};
use tower_headroom_core::{Kind, Verdict, completion};

use super::{BatchKind, Piece};
use crate::{
    engine::{Call, Fault},
    message::{Body, LOCAL, Report, Stop},
};

/// Room for 2,048 vectors of 4,096 floats, printed one to a line.
const MOST_ANSWER_BYTES: usize = 256 << 20;

/// Far more, and far longer, than any provider's error takes.
const MOST_FAILURE_BYTES: usize = 1 << 20;
const FAILURE_PATIENCE: Duration = Duration::from_secs(2);

/// Headers that describe the bytes of the whole answer.
const OF_THE_WHOLE: [&str; 6] = [
    "content-encoding",
    "content-digest",
    "content-md5",
    "digest",
    "etag",
    "transfer-encoding",
];

const UNANSWERED: &str = concat!(
    r#"{"error":{"message":"This request was merged with others, and their call got no answer "#,
    r#"from the provider. Check the connection to it, then send the request again.","#,
    r#""type":"api_connection_error","param":null,"code":"headroom_batch_unanswered"}}"#,
);

/// A response for each piece, if the success arrives whole and `kind` can split it.
pub(super) async fn split(
    response: Response<Body>,
    kind: &dyn BatchKind,
    pieces: &[Piece],
) -> Option<Vec<Response<Body>>> {
    let (mut head, mut body) = response.into_parts();
    read(&mut body, MOST_ANSWER_BYTES, Duration::MAX).await;
    if !(head.status.is_success() && body.is_whole()) {
        return None;
    }
    let answer = completion::decompress(&head.headers, body.buffered(), MOST_ANSWER_BYTES)?;
    let parts = (kind.split(pieces, &answer)).filter(|parts| parts.len() == pieces.len())?;
    for name in OF_THE_WHOLE {
        head.headers.remove(name);
    }
    let respond = |part| respond(&head, part, pieces.len());
    Some(parts.into_iter().map(respond).collect())
}

/// Reads the body of a failure, so that each member can be given a copy.
pub(super) async fn read_failure(response: &mut Response<Body>) {
    read(response.body_mut(), MOST_FAILURE_BYTES, FAILURE_PATIENCE).await;
}

/// What stands in for a transport error that another member has been given.
pub(super) fn unanswered(merged: &Call, size: usize) -> Response<Body> {
    let mut verdict = Verdict::new(Kind::ServerError);
    verdict.maybe_processed = merged.attempt.fault == Some(Fault::Unanswered);
    let mut response = Response::new(Body::from(UNANSWERED));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    let headers = response.headers_mut();
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    headers.insert(LOCAL, HeaderValue::from_static("batch_unanswered"));
    response.extensions_mut().insert(Report {
        local: true,
        batch_size: size,
        ..Report::new(verdict)
    });
    // A retry layer has seen the error, and has done all that is safe.
    if merged.history.attempt_cap.is_some() {
        merged
            .history
            .stop
            .unwrap_or(Stop::Attempts)
            .mark(&mut response);
    }
    response
}

async fn read(body: &mut Body, limit: usize, patience: Duration) {
    let mut length = body.buffered().len();
    let fits = |chunk: &Bytes| {
        length += chunk.len();
        length <= limit
    };
    body.read_ahead(patience, fits).await;
}

/// One of the `size` responses that are made of a merged call's.
pub(super) fn respond(head: &Parts, body: Bytes, size: usize) -> Response<Body> {
    let mut head = head.clone();
    if let Some(length) = head.headers.get_mut(header::CONTENT_LENGTH) {
        *length = body.len().into();
    }
    if let Some(report) = head.extensions.get_mut::<Report>() {
        report.batch_size = size;
    }
    Response::from_parts(head, body.into())
}
