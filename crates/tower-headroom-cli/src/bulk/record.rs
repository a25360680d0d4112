//! One line of the results file. Users store these files: add fields, but change none.

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::response::Parts;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::line::Label;

/// How every record starts, which tells a torn one from a stranger's text.
pub(crate) const OPENING: &[u8] = br#"{"id":"line-"#;
const REQUEST_ID_HEADERS: [&str; 3] = ["x-request-id", "request-id", "apim-request-id"];

/// Stands for a line's text and the path that it goes to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn of(path: &str, text: &[u8]) -> Self {
        Self(xxh3_64_with_seed(text, xxh3_64(path.as_bytes())))
    }

    /// A term for a checksum over lines that come in any order.
    pub(crate) fn at(self, line: u64) -> u128 {
        xxh3_64_with_seed(&line.to_le_bytes(), self.0).into()
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = <&str>::deserialize(deserializer)?;
        u64::from_str_radix(digits, 16)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Ok,
    /// The line itself is at fault, so it is sent again only once it is edited.
    Failed,
    /// The next run sends it again.
    Retry,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    id: String,
    pub(crate) line: u64,
    pub(crate) digest: Digest,
    pub(crate) status: Status,
    custom_id: Option<Box<RawValue>>,
    response: Option<Answer>,
    pub(crate) error: Option<Problem>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    status_code: u16,
    request_id: Option<String>,
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

/// The message is ours, never the provider's, so it is safe to print.
#[derive(Serialize, Deserialize)]
pub(crate) struct Problem {
    code: String,
    pub(crate) message: String,
}

impl Record {
    pub(crate) fn ok(label: Label, response: Option<Answer>) -> Self {
        Self {
            id: id(label.line),
            line: label.line,
            digest: label.digest,
            status: Status::Ok,
            custom_id: label.custom_id,
            response,
            error: None,
        }
    }

    pub(crate) fn failing(self, status: Status, code: &str, message: String) -> Self {
        let error = Some(Problem {
            code: code.into(),
            message,
        });
        Self {
            status,
            error,
            ..self
        }
    }

    pub(crate) fn moved_to(self, line: u64) -> Self {
        Self {
            id: id(line),
            line,
            ..self
        }
    }

    pub(crate) fn write(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut out, self)?;
        out.write_all(b"\n")
    }
}

fn id(line: u64) -> String {
    format!("line-{line}")
}

impl Answer {
    pub(crate) fn new(head: &Parts, body: &[u8]) -> Self {
        let request_id = REQUEST_ID_HEADERS
            .iter()
            .find_map(|name| head.headers.get(*name)?.to_str().ok());
        let text = str::from_utf8(body).ok();
        Self {
            status_code: head.status.as_u16(),
            request_id: request_id.map(Into::into),
            body: text.and_then(|text| on_one_line(text).ok()),
            body_base64: text.is_none().then(|| STANDARD.encode(body)),
        }
    }
}

/// JSON keeps its numbers and the order of its keys. Other text becomes a string.
fn on_one_line(text: &str) -> serde_json::Result<Box<RawValue>> {
    match serde_json::from_str::<&RawValue>(text) {
        Err(_) => to_raw_value(text),
        // In valid JSON a line break can only stand between tokens.
        Ok(json) if json.get().contains('\n') || json.get().contains('\r') => {
            RawValue::from_string(text.split(['\n', '\r']).map(str::trim_ascii).collect())
        }
        Ok(json) => Ok(json.to_owned()),
    }
}
