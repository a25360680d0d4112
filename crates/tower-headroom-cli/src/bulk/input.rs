//! Reads the input one request at a time: its lines, or the elements of a JSON array.

use std::{
    fmt,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
    time::SystemTime,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    endpoint::Endpoint,
    line::{Line, MAX_LINE},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Input {
    file: File,
    endpoint: Endpoint,
    stamp: (u64, Option<SystemTime>),
    is_array: bool,
}

impl Input {
    pub(crate) fn open(path: &Path, endpoint: Endpoint) -> io::Result<Self> {
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = File::open(path)?;
        Ok(Self {
            stamp: stamp(&file)?,
            is_array: is_array(&file)?,
            file,
            endpoint,
        })
    }

    /// No line's number is above this.
    pub(crate) fn size(&self) -> u64 {
        self.stamp.0
    }

    pub(crate) fn has_changed(&self) -> io::Result<bool> {
        Ok(stamp(&self.file)? != self.stamp)
    }

    /// Shows `visit` each line that is not blank, from the top, while it returns `true`. An
    /// array's elements count as its lines.
    pub(crate) fn scan(&self, mut visit: impl FnMut(Line<'_>) -> bool) -> io::Result<()> {
        let visit = |number, text: &[u8], is_too_long| {
            visit(Line {
                number,
                text,
                is_too_long,
                endpoint: &self.endpoint,
            })
        };
        match self.is_array {
            true => scan_array(from_the_top(&self.file)?, visit),
            false => scan_lines(from_the_top(&self.file)?, visit),
        }
    }
}

fn stamp(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified().ok()))
}

fn from_the_top(mut file: &File) -> io::Result<impl BufRead> {
    file.rewind()?;
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(
        decoder.utf8_passthru(true).strip_bom(true).build(file),
    ))
}

/// Whether the file is one array of objects. A broken one is refused whole, since its lines could
/// be parts of requests.
fn is_array(file: &File) -> io::Result<bool> {
    let bytes = from_the_top(file)?.bytes();
    let signs = bytes.filter(|byte| !byte.as_ref().is_ok_and(u8::is_ascii_whitespace));
    if !matches!(
        &signs.take(2).collect::<io::Result<Vec<_>>>()?[..],
        b"[{" | b"[]"
    ) {
        return Ok(false);
    }
    let mut json = serde_json::Deserializer::from_reader(from_the_top(file)?);
    IgnoredAny::deserialize(&mut json)
        .map_err(|error| io::Error::other(format!("not a whole JSON array: {error}")))?;
    Ok(json.end().is_ok())
}

fn scan_lines(
    mut reader: impl BufRead,
    mut visit: impl FnMut(u64, &[u8], bool) -> bool,
) -> io::Result<()> {
    let mut buffer = Vec::new();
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
        if (is_too_long || !text.is_empty()) && !visit(number, text, is_too_long) {
            break;
        }
    }
    Ok(())
}

fn scan_array(reader: impl Read, visit: impl FnMut(u64, &[u8], bool) -> bool) -> io::Result<()> {
    let mut elements = Elements {
        visit,
        has_stopped: false,
    };
    match serde_json::Deserializer::from_reader(reader).deserialize_seq(&mut elements) {
        // To serde, an array that is left unread is an error.
        Err(_) if elements.has_stopped => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Visits an array with one element in memory at a time.
struct Elements<F> {
    visit: F,
    has_stopped: bool,
}

impl<'de, F: FnMut(u64, &[u8], bool) -> bool> Visitor<'de> for &mut Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of requests")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let mut number = 0;
        while !self.has_stopped
            && let Some(element) = array.next_element::<Box<RawValue>>()?
        {
            let text = element.get().as_bytes();
            number += 1;
            self.has_stopped = !(self.visit)(number, text, text.len() > MAX_LINE);
        }
        Ok(())
    }
}
