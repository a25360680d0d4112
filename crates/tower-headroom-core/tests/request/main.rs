//! Reading and rewriting requests.

mod account;
mod class;
mod estimate;
mod model;
mod portable;
mod rewrite;
mod stateless;

use bytes::Bytes;
use http::{Request, request::Parts};
use tower_headroom_core::request::Facts;

const CHAT: &str = "/v1/chat/completions";
const GEMINI: &str = "/v1beta/models/flash:generateContent";
const CONVERSE: &str = "/model/nova/converse";
const FORM_TYPE: (&str, &str) = ("content-type", "multipart/form-data; boundary=\"cut\"");

fn post(uri: &str, headers: &[(&str, &str)]) -> Parts {
    let mut request = Request::post(uri);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    request.body(()).unwrap().into_parts().0
}

fn facts(uri: &str, body: impl ToString) -> Facts {
    Facts::read(&post(uri, &[]), &body.to_string().into())
}

/// A transcription form whose file and prompt both imitate the `model` field.
fn form(model: &str) -> Bytes {
    let part = |disposition: &str, value: &str| {
        format!("--cut\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n")
    };
    let parts = [
        part(r#"name="model"; filename="model""#, "RIFF\0\0"),
        part("name=model", model),
        part(r#"name="prompt""#, "name=\"model\"\r\n\r\ndecoy"),
    ];
    (parts.concat() + "--cut--\r\n").into()
}
