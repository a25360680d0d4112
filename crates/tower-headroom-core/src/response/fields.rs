//! Finds the codes, text and times in an error, whichever envelope the vendor wraps them in.

use std::{fmt, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    headers,
    time::{self, Clock},
    wording,
};
use crate::ResetForm;

/// How often an error may be quoted inside another: a gateway before a router before a provider.
const MAX_QUOTING: u8 = 3;
/// More headers than this in an error's body are not a provider's quota headers.
const MAX_QUOTED_HEADERS: usize = 64;
/// What AWS, Azure, LiteLLM and Stripe put in headers where others use the body.
const FIELDS_IN_HEADERS: [(&str, Field); 6] = [
    ("x-amzn-errortype", Field::Code),
    ("x-amzn-query-error", Field::Code),
    ("x-ms-error-code", Field::Code),
    ("rate_limit_type", Field::Code),
    ("reset_at", Field::Reset),
    ("stripe-rate-limited-reason", Field::Message),
];
/// How the name of a field ends that holds a message, in lower case and without separators.
#[rustfmt::skip]
const MESSAGE_ENDINGS: [&str; 16] = [
    "message", "msg", "error", "errors", "detail", "details", "description", "title", "summary",
    "reason", "cause", "info", "raw", "body", "faultstring", "quotametric",
];
/// The fields that an origin's own error is wrapped in. Any other may hold someone else's.
const ENVELOPES: [&str; 5] = ["error", "errors", "detail", "details", "extensions"];

/// What a field of an error holds.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Message,
    Code,
    /// A code at some vendors and a sentence at others.
    CodeOrMessage,
    /// Google's `GenerateRequestsPerDay…`.
    QuotaId,
    QuotaValue,
    Wait,
    WaitMillis,
    Reset,
    Headers,
    /// What was done in spite of the error.
    Result,
    /// A part of the request or answer, whose words say nothing about the failure.
    Echo,
    Other,
}

impl Field {
    /// `key` is in lower case and without separators.
    fn of(key: &str) -> Self {
        match key {
            "code" | "type" | "status" | "errorcode" | "errortype" | "statuscode"
            | "rawstatuscode" | "limitsource" => Self::Code,
            "error" | "reason" => Self::CodeOrMessage,
            "quotaid" | "quotalimit" => Self::QuotaId,
            "quotavalue" => Self::QuotaValue,
            "retryafter" | "retryafterseconds" | "retrydelay" => Self::Wait,
            "retryafterms" => Self::WaitMillis,
            "resetsinseconds" | "resetsat" | "resetat" | "quotaresetdelay" => Self::Reset,
            "headers" => Self::Headers,
            "result" | "results" | "items" | "created" | "succeeded" | "processed" => Self::Result,
            "input" | "request" | "requestbody" | "payload" | "prompt" | "messages" | "param"
            | "params" | "query" | "variables" | "value" | "rejectedvalue" | "received"
            | "flaggedinput" | "failedgeneration" | "delta" | "instructions" | "tools"
            | "output" => Self::Echo,
            _ if MESSAGE_ENDINGS.iter().any(|it| key.ends_with(it)) => Self::Message,
            _ => Self::Other,
        }
    }
}

/// A value of a field such as `code` or `type`, in lower case.
pub(super) struct Code {
    pub(super) name: String,
    /// It is the origin's own, in a field meant for codes: not quoted, relayed or a one-word message.
    pub(super) is_own: bool,
}

/// Where in the body a value stands.
#[derive(Clone, Copy)]
struct Place {
    /// How many strings it is quoted within.
    quoting: u8,
    is_own: bool,
}

impl Place {
    const TOP: Self = Self {
        quoting: 0,
        is_own: true,
    };
}

/// Collects fields as they are parsed, so that a truncated body yields all before the cut.
pub(super) struct Fields<'a> {
    clock: &'a Clock<'a>,
    pub(super) codes: Vec<Code>,
    /// The error's [own words](wording::own_words), with a line for each message.
    pub(super) message: String,
    /// All its text as it was written, with a line for each field.
    pub(super) text: String,
    pub(super) headers: HeaderMap,
    pub(super) wait: Option<Duration>,
    pub(super) reset: Option<Duration>,
    /// The body also reports work that was done.
    pub(super) has_result: bool,
    /// It names the provider whose error it passes on.
    pub(super) names_provider: bool,
}

impl<'a> Fields<'a> {
    pub(super) fn read(headers: &HeaderMap, body: &str, clock: &'a Clock<'a>) -> Self {
        let mut found = Self {
            clock,
            codes: Vec::new(),
            message: String::new(),
            text: String::new(),
            headers: HeaderMap::new(),
            wait: None,
            reset: None,
            has_result: false,
            names_provider: false,
        };
        for (header, field) in FIELDS_IN_HEADERS {
            if let Some(value) = headers.get(header).and_then(headers::text) {
                found.note(field, value, Place::TOP);
            }
        }
        let body = body.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']);
        match body.as_bytes().first() {
            Some(b'<') => found.read_markup(body),
            Some(b'{' | b'[' | b'"') => found.read_json(body, Place::TOP),
            _ => found.read_message(body, Place::TOP),
        }
        found
    }

    /// Reads the XML errors of AWS and Azure, or else the text of a page.
    fn read_markup(&mut self, markup: &str) {
        let element = |tag| markup.split_once(tag)?.1.split('<').next();
        let Some(code) = element("<Code>") else {
            return self.add_message(&wording::without_tags(markup));
        };
        self.note(Field::Code, code.trim(), Place::TOP);
        self.read_message(element("<Message>").unwrap_or_default(), Place::TOP);
    }

    /// Reads a message, which may quote another's JSON error.
    fn read_message(&mut self, text: &str, place: Place) {
        let own = wording::without_echo(text);
        let start = own.find('{').filter(|_| place.quoting < MAX_QUOTING);
        let (before, json) = own.split_at(start.unwrap_or(own.len()));
        self.add_message(before);
        if own.len() < text.len() {
            self.text.extend([text, "\n"]);
        }
        if !json.is_empty() {
            let (quoting, is_own) = (place.quoting + 1, false);
            // Python's SDKs and gateways print an error in their own notation.
            let json = match json.starts_with("{'") {
                true => &json.replace('\'', "\"").replace(": None", ": null"),
                false => json,
            };
            self.read_json(json, Place { quoting, is_own });
        }
    }

    fn read_json(&mut self, json: &str, place: Place) {
        let walk = Walk {
            found: self,
            field: Field::Message,
            place,
        };
        let mut values = serde_json::Deserializer::from_str(json);
        // A quoting sentence goes on after the quotation.
        if walk.deserialize(&mut values).is_err() || (place.quoting > 0 && values.end().is_err()) {
            self.add_message(json);
        }
    }

    fn add_message(&mut self, line: &str) {
        self.message.extend([&wording::own_words(line), "\n"]);
        self.text.extend([line, "\n"]);
    }

    fn note(&mut self, field: Field, value: &str, place: Place) {
        match field {
            Field::Code => {
                // AWS writes `Name:url`, `Name;Sender` and `namespace#Name`.
                let code = value.split_once(":http").map_or(value, |(code, _)| code);
                let code = code.split(';').next().unwrap_or(code);
                let code = code.rsplit('#').next().unwrap_or(code);
                self.codes.push(Code {
                    name: code.trim_end_matches(':').to_lowercase(),
                    is_own: place.is_own,
                });
            }
            Field::CodeOrMessage if !value.contains([' ', '{']) => {
                // A single plain word is as likely a message, and so proves nothing.
                let is_own =
                    place.is_own && !value.bytes().skip(1).all(|it| it.is_ascii_lowercase());
                self.note(Field::Code, value, Place { is_own, ..place });
                self.add_message(value);
            }
            Field::Message | Field::CodeOrMessage => self.read_message(value, place),
            Field::Other | Field::Result => self.text.extend([value, "\n"]),
            Field::QuotaId => {
                let mut words = String::new();
                for letter in value.chars() {
                    words.extend(letter.is_uppercase().then_some(' '));
                    words.push(letter);
                }
                self.add_message(&words);
            }
            Field::QuotaValue => self.add_message(&format!("limit: {value}")),
            Field::Wait => self.wait = self.wait.max(time::duration(value)),
            Field::WaitMillis => self.wait = self.wait.max(time::millis(value)),
            Field::Reset => {
                // A stated duration does not depend on a clock, so it replaces a moment.
                if let Some((reset, form)) = self.clock.until_reset(value)
                    && (self.reset.is_none() || form != ResetForm::Moment)
                {
                    self.reset = Some(reset);
                }
            }
            Field::Headers | Field::Echo => {}
        }
    }

    fn note_header(&mut self, name: &str, value: &str) {
        if self.headers.len() < MAX_QUOTED_HEADERS
            && let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::from_str(value))
        {
            self.headers.insert(name, value);
        }
    }
}

/// Visits one JSON value, which stands in `field`.
struct Walk<'a, 'b> {
    found: &'a mut Fields<'b>,
    field: Field,
    place: Place,
}

impl<'b> Walk<'_, 'b> {
    fn child(&mut self, field: Field, is_envelope: bool) -> Walk<'_, 'b> {
        Walk {
            found: self.found,
            field,
            place: Place {
                is_own: self.place.is_own && is_envelope,
                ..self.place
            },
        }
    }

    fn note_number(self, number: impl ToString) {
        match self.field {
            Field::Code | Field::CodeOrMessage => {
                self.found
                    .note(Field::Code, &number.to_string(), self.place)
            }
            Field::QuotaValue => self.found.note(self.field, &number.to_string(), self.place),
            _ => {}
        }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        // Taken raw, because `1e400` is a wait that saturates and not a syntax error.
        let raw = |map: &mut A| Ok(map.next_value::<&RawValue>()?.get().trim_matches('"'));
        while let Some(key) = map.next_key::<String>()? {
            let name = key.to_ascii_lowercase().replace(['_', '-'], "");
            self.found.names_provider |= name == "providername";
            self.found.has_result |= self.field == Field::Result;
            match Field::of(&name) {
                _ if self.field == Field::Headers => self.found.note_header(&key, raw(&mut map)?),
                Field::Echo => _ = map.next_value::<IgnoredAny>()?,
                field @ (Field::Wait | Field::WaitMillis | Field::Reset) => {
                    self.found.note(field, raw(&mut map)?, self.place);
                }
                field => {
                    let is_envelope = ENVELOPES.contains(&name.as_str())
                        || matches!(field, Field::Code | Field::CodeOrMessage);
                    map.next_value_seed(self.child(field, is_envelope))?;
                }
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items
            .next_element_seed(self.child(self.field, true))?
            .is_some()
        {
            self.found.has_result |= self.field == Field::Result;
        }
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.found.note(self.field, value, self.place);
        Ok(())
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.note_number(value);
        Ok(())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.note_number(value);
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
