//! Reads the input, one line at a time.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
    time::SystemTime,
};

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use http::Uri;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{endpoint::Endpoint, record::Digest};

/// The stack's replay limit: a longer request could not be retried.
pub(crate) const MAX_LINE: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Input {
    file: File,
    endpoint: Endpoint,
    stamp: (u64, Option<SystemTime>),
}

impl Input {
    pub(crate) fn open(path: &Path, endpoint: Endpoint) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = File::open(path)?;
        let stamp = stamp(&file)?;
        Ok(Self {
            file,
            endpoint,
            stamp,
        })
    }

    /// No line's number is above this.
    pub(crate) fn size(&self) -> u64 {
        self.stamp.0
    }

    pub(crate) fn has_changed(&self) -> io::Result<bool> {
        Ok(stamp(&self.file)? != self.stamp)
    }

    /// Shows `visit` each line that is not blank, from the top, while it returns `true`.
    pub(crate) fn scan(&self, mut visit: impl FnMut(Line<'_>) -> bool) -> io::Result<()> {
        (&self.file).rewind()?;
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .build(&self.file);
        let (mut reader, mut buffer) = (BufReader::new(decoded), Vec::new());
        for number in 1.. {
            buffer.clear();
            if (&mut reader)
                .take(MAX_LINE as u64 + 1)
                .read_until(b'\n', &mut buffer)?
                == 0
            {
                break;
            }
            let is_too_long = buffer.len() > MAX_LINE && !buffer.ends_with(b"\n");
            if is_too_long {
                reader.skip_until(b'\n')?;
            }
            // Files that were joined have a mark on later lines too.
            let text = buffer
                .strip_prefix(BYTE_ORDER_MARK)
                .unwrap_or(&buffer)
                .trim_ascii();
            let line = Line {
                number,
                text,
                is_too_long,
                endpoint: &self.endpoint,
            };
            if (is_too_long || !text.is_empty()) && !visit(line) {
                break;
            }
        }
        Ok(())
    }
}

fn stamp(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified().ok()))
}

pub(crate) struct Line<'a> {
    pub(crate) number: u64,
    text: &'a [u8],
    is_too_long: bool,
    endpoint: &'a Endpoint,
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
    #[serde(borrow)]
    custom_id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    url: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    messages: Option<IgnoredAny>,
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
        let is_entry = fields.custom_id.is_some()
            || fields.body.is_some() && fields.url.or(fields.method).is_some();
        if !is_entry {
            let uri = self.endpoint.for_body(fields.messages.is_some());
            return Ok(Job {
                uri,
                body: Bytes::copy_from_slice(self.text),
            });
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
}
