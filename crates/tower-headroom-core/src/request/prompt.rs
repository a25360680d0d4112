//! Sizes a prompt: text by its length, media by count.

use serde::de::MapAccess;

use super::json::{Reader, Value};

/// The usual ratio for English prose. The pacer corrects it from what providers report.
const BYTES_PER_TOKEN: u64 = 4;

/// The role and the markers around a message.
const TOKENS_PER_MESSAGE: u64 = 4;

/// Providers charge a few hundred to 1,600 tokens for an image, whatever the size of its file.
const TOKENS_PER_MEDIUM: u64 = 1_000;

/// Neither prose nor an identifier runs this long on the base64 alphabet alone.
const BASE64_SAMPLE: usize = 256;

/// The size of a prompt so far.
#[derive(Default)]
pub(super) struct Size {
    text_bytes: u64,
    /// What is not sized by length: messages, media, punctuation and tokens sent as numbers.
    tokens: u64,
}

impl Size {
    pub(super) fn tokens(&self) -> u64 {
        self.tokens + self.text_bytes.div_ceil(BYTES_PER_TOKEN)
    }

    fn add_medium(&mut self) {
        self.tokens += TOKENS_PER_MEDIUM;
    }

    fn add_text(&mut self, start: &[u8], length: usize) {
        if is_data_url(start) {
            self.add_medium();
        } else {
            self.text_bytes += length as u64;
        }
    }

    /// Adds a string from a field that may hold either text or a file.
    fn add_text_or_base64(&mut self, start: &[u8], length: usize) {
        if is_base64(start) {
            self.add_medium();
        } else {
            self.add_text(start, length);
        }
    }
}

fn is_data_url(text: &[u8]) -> bool {
    text.starts_with(b"data:") && {
        let header = text.split(|byte| matches!(byte, b',' | b' ')).next();
        header.is_some_and(|header| header.ends_with(b";base64"))
    }
}

fn is_base64(text: &[u8]) -> bool {
    let in_alphabet = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_\r\n".contains(byte);
    (text.get(..BASE64_SAMPLE)).is_some_and(|sample| sample.iter().all(in_alphabet))
}

/// Reads text, tokens, messages and their parts, in any provider's form.
pub(super) struct Content<'a>(pub(super) &'a mut Size);

impl<'de> Reader<'de> for Content<'_> {
    fn string(&mut self, text: &[u8]) {
        self.long_string(text, text.len());
    }

    fn long_string(&mut self, start: &[u8], length: usize) {
        self.0.add_text(start, length);
    }

    fn number(&mut self) {
        self.0.tokens += 1;
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"content" | b"text" | b"parts" | b"output" | b"thinking" => value.read(self),
            b"role" => {
                self.0.tokens += TOKENS_PER_MESSAGE;
                value.skip()
            }
            // Labels and seals, which the model does not read as text.
            b"type" | b"id" | b"call_id" | b"tool_call_id" | b"tool_use_id" | b"toolUseId"
            | b"status" | b"detail" | b"format" | b"model" | b"cache_control" | b"cachePoint"
            | b"signature" | b"thoughtSignature" | b"thought_signature" | b"encrypted_index" => {
                value.skip()
            }
            b"image_url" | b"input_audio" | b"audio_url" | b"video_url" | b"document_url"
            | b"file" | b"file_data" | b"file_id" | b"file_url" | b"fileData" | b"inlineData"
            | b"inline_data" | b"image" | b"images" | b"audio" | b"video" => {
                value.read(&mut Media(self.0))
            }
            b"source" => value.read(&mut Source::new(self.0)),
            b"input" | b"args" | b"arguments" | b"response" | b"json" => {
                value.read(&mut Data(self.0))
            }
            _ => value.read(&mut Unknown(self.0)),
        }
    }
}

/// Reads a field that [`Content`] does not know, where a string may be a file.
struct Unknown<'a>(&'a mut Size);

impl<'de> Reader<'de> for Unknown<'_> {
    fn string(&mut self, text: &[u8]) {
        self.long_string(text, text.len());
    }

    fn long_string(&mut self, start: &[u8], length: usize) {
        self.0.add_text_or_base64(start, length);
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        Content(self.0).field(name, value)
    }
}

/// Reads JSON that the model sees as JSON, names included: schemas, arguments and results.
pub(super) struct Data<'a>(pub(super) &'a mut Size);

impl<'de> Reader<'de> for Data<'_> {
    fn string(&mut self, text: &[u8]) {
        self.long_string(text, text.len());
    }

    fn long_string(&mut self, start: &[u8], length: usize) {
        self.0.add_text_or_base64(start, length);
    }

    fn number(&mut self) {
        self.0.tokens += 1;
    }

    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        self.0.text_bytes += name.len() as u64;
        self.0.tokens += 1; // The punctuation around the name.
        value.read(self)
    }
}

/// Counts each string or object as one image, recording or file.
pub(super) struct Media<'a>(pub(super) &'a mut Size);

impl Reader<'_> for Media<'_> {
    fn string(&mut self, _: &[u8]) {
        self.0.add_medium();
    }

    fn end_object(&mut self) {
        self.0.add_medium();
    }
}

/// Reads the `source` of an Anthropic or Bedrock block, which is a medium unless it holds text.
struct Source<'a> {
    size: &'a mut Size,
    is_text: bool,
    /// The `data` field, kept apart because the `type` that explains it may come later.
    data: Size,
}

impl<'a> Source<'a> {
    fn new(size: &'a mut Size) -> Self {
        Self {
            size,
            is_text: false,
            data: Size::default(),
        }
    }
}

impl<'de> Reader<'de> for Source<'_> {
    fn field<A: MapAccess<'de>>(
        &mut self,
        name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        match name {
            b"type" => value.raw().map(|kind| self.is_text |= kind == r#""text""#),
            b"data" => value.read(&mut Content(&mut self.data)),
            b"text" | b"content" => {
                self.is_text = true;
                value.read(&mut Content(self.size))
            }
            _ => value.skip(),
        }
    }

    fn end_object(&mut self) {
        let data = std::mem::take(&mut self.data);
        if std::mem::take(&mut self.is_text) {
            self.size.tokens += data.tokens();
        } else {
            self.size.add_medium();
        }
    }
}
