//! Makes a request of one line of the input.

use std::fmt;

use bytes::Bytes;
use http::Uri;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{endpoint::Endpoint, record::Digest};

/// The stack's replay limit: a longer request could not be retried.
pub(crate) const MAX_LINE: usize = 64 << 20;

pub(crate) struct Line<'a> {
    pub(crate) number: u64,
    pub(super) text: &'a [u8],
    pub(super) is_too_long: bool,
    pub(super) endpoint: &'a Endpoint,
}

/// What ties a result to its line.
pub(crate) struct Label {
    pub(crate) line: u64,
    pub(crate) digest: Digest,
    pub(crate) custom_id: Option<Box<RawValue>>,
}

pub(crate) struct Job {
    pub(crate) uri: Uri,
    pub(crate) body: Bytes,
}

/// The fields are raw so that a body passes through unchanged and no error quotes a prompt.
#[derive(Deserialize)]
struct Fields<'a> {
    /// pandas writes `null` for a row that has none, and that must not be sent either.
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    custom_id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    url: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    messages: Option<IgnoredAny>,
    model: Option<&'a RawValue>,
    /// Marks an entry in Anthropic's batch format.
    params: Option<IgnoredAny>,
}

fn even_if_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// Copies an object without its `custom_id`, which providers refuse as an unknown parameter.
struct WithoutId;

impl<'de> Visitor<'de> for WithoutId {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<String, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            if name != "custom_id" {
                members.push(format!("{}:{value}", serde_json::Value::from(name)));
            }
        }
        Ok(format!("{{{}}}", members.join(",")))
    }
}

impl Line<'_> {
    /// The line's label, and its request or what is wrong with it.
    pub(crate) fn parse(&self) -> (Label, Result<Job, String>) {
        let fields = self.fields();
        let custom_id = fields.as_ref().ok().and_then(|fields| fields.custom_id);
        let job = fields.and_then(|fields| Ok(self.job(&fields)?));
        let path = job.as_ref().map_or("", |job| job.uri.path());
        let label = Label {
            line: self.number,
            digest: Digest::of(path, self.text),
            custom_id: custom_id.map(RawValue::to_owned),
        };
        (label, job)
    }

    fn fields(&self) -> Result<Fields<'_>, String> {
        if self.is_too_long {
            return Err(format!("longer than {} MiB", MAX_LINE >> 20));
        }
        let text = str::from_utf8(self.text)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or("not UTF-8: save the file as UTF-8")?;
        if !text.starts_with('{') {
            return Err("not a JSON object: each line must hold one whole request".into());
        }
        serde_json::from_str(text).map_err(|error| {
            let message = error.to_string().replace("line 1 ", "");
            format!("not one JSON object: {message}")
        })
    }

    fn job(&self, fields: &Fields<'_>) -> Result<Job, &'static str> {
        let has_id = fields.custom_id.is_some_and(|id| id.get() != "null");
        let is_addressed = fields.url.or(fields.method).is_some();
        let is_entry = match fields.body {
            Some(_) => has_id || is_addressed,
            None => has_id && (is_addressed || fields.params.is_some()),
        };
        if !is_entry {
            return self.bare_body(fields);
        }
        let body = fields
            .body
            .map(RawValue::get)
            .filter(|body| body.starts_with('{'));
        let body = body.ok_or("a batch entry needs its request in `body`, as an object")?;
        if fields
            .method
            .is_some_and(|method| !method.get().eq_ignore_ascii_case("\"POST\""))
        {
            return Err("`method` must be POST");
        }
        let uri = match fields
            .url
            .map(|url| serde_json::from_str::<String>(url.get()))
        {
            Some(url) => self
                .endpoint
                .for_entry(&url.map_err(|_| "`url` must be a string")?)?,
            None => {
                let inner = serde_json::from_str::<Fields<'_>>(body);
                self.endpoint
                    .for_body(inner.is_ok_and(|inner| inner.messages.is_some()))
            }
        };
        Ok(Job {
            uri,
            body: Bytes::copy_from_slice(body.as_bytes()),
        })
    }

    fn bare_body(&self, fields: &Fields<'_>) -> Result<Job, &'static str> {
        if fields
            .model
            .is_some_and(|model| model.get().starts_with("{\"0\":"))
        {
            return Err("this is a table by columns: save it with pandas' orient=\"records\"");
        }
        let body = match fields.custom_id {
            None => Bytes::copy_from_slice(self.text),
            Some(_) => serde_json::Deserializer::from_slice(self.text)
                .deserialize_map(WithoutId)
                .ok()
                .filter(|rest| rest != "{}")
                .ok_or("a line needs a request beside its `custom_id`")?
                .into(),
        };
        let uri = self.endpoint.for_body(fields.messages.is_some());
        Ok(Job { uri, body })
    }
}
