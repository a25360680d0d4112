//! Reads a response as `curl -i` prints it and as people then paste or save it.

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};

/// The last response in `input`. Those before it are a `100 Continue`, a proxy's answer or a
/// redirect that curl followed.
pub(crate) fn parse(input: &[u8]) -> Result<Response<Bytes>, String> {
    let tidied = tidy(input);
    let mut lines = Lines {
        rest: tidied.as_deref().map_or(input, str::as_bytes),
        number: 0,
    };

    let mut response = head(&mut lines)?;
    while may_precede(response.status()) && lines.rest.trim_ascii_start().starts_with(b"HTTP/") {
        response = head(&mut lines)?;
    }
    if response.status().is_informational() {
        return Err(format!(
            "the input ends after an interim {}; paste the response that followed it too",
            response.status()
        ));
    }

    response.headers_mut().remove(CONTENT_LENGTH);
    // `curl --compressed` decodes the body but still prints the header.
    if is_text(lines.rest) {
        response.headers_mut().remove(CONTENT_ENCODING);
    }
    Ok(response.map(|()| Bytes::copy_from_slice(lines.rest)))
}

/// Undoes what editors and web pages do to text. Input with a compressed body is left alone.
fn tidy(input: &[u8]) -> Option<String> {
    // A byte order mark overrides UTF-8, as when PowerShell saves UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(input);
    is_text(text.as_bytes()).then(|| {
        let lines = text.replace("\r\n", "\n").replace('\r', "\n");
        lines.replace(['\u{a0}', '\u{202f}'], " ")
    })
}

/// Whether curl can go on to another response after this one.
fn may_precede(status: StatusCode) -> bool {
    matches!(status.as_u16(), 100..=399 | 401 | 407)
}

fn is_text(body: &[u8]) -> bool {
    !body
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

fn head(lines: &mut Lines<'_>) -> Result<Response<()>, String> {
    let status_line = lines
        .find(|line| !line.is_empty())
        .ok_or("the input is empty; pipe in the output of `curl -i`")?;
    let mut response = Response::new(());
    *response.status_mut() = status(status_line).ok_or_else(|| {
        format!(
            "line {} is not a status line such as `HTTP/1.1 429`; \
             give the whole response and nothing else, as `curl -si` prints it",
            lines.number
        )
    })?;

    // A paste can lose the blank line before the body.
    while !matches!(lines.rest.first(), Some(b'{' | b'[' | b'<'))
        && let Some(line) = lines.next().filter(|line| !line.is_empty())
    {
        let (name, value) = header(line).ok_or_else(|| {
            format!(
                "line {} is not a header such as `retry-after: 20`; \
                 a blank line must come between the headers and the body",
                lines.number
            )
        })?;
        let appended = response.headers_mut().try_append(name, value);
        appended.map_err(|_| format!("line {}: too many headers", lines.number))?;
    }
    // Otherwise a paste with every line spaced out would lose its headers to the body.
    if response.headers().is_empty() && lines.clone().next().is_some_and(is_usual_header) {
        return Err(format!(
            "line {} is a header, but a blank line before it ends the headers; remove that line",
            lines.number + 1
        ));
    }
    Ok(response)
}

fn status(line: &[u8]) -> Option<StatusCode> {
    let words = line.strip_prefix(b"HTTP/")?.split(u8::is_ascii_whitespace);
    StatusCode::from_bytes(words.filter(|word| !word.is_empty()).nth(1)?).ok()
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    let name = HeaderName::from_bytes(line[..colon].trim_ascii()).ok()?;
    let value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).ok()?;
    Some((name, value))
}

/// Narrower than [`header`], which `data: …` and `error: …` in a body also satisfy.
fn is_usual_header(line: &[u8]) -> bool {
    header(line).is_some_and(|(name, _)| {
        name.as_str().contains('-') || matches!(name.as_str(), "date" | "server")
    })
}

/// Trimmed lines, leaving the rest of the input byte for byte.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.rest.split_inclusive(|&byte| byte == b'\n').next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line.trim_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "HTTP/1.1 429 Too Many Requests\nRetry-After: 4\n\n{}";

    #[test]
    fn pastes_of_one_response_read_alike() {
        let utf16 = format!("\u{feff}{PLAIN}");
        let pastes = [
            PLAIN.into(),
            PLAIN.replace('\n', "\r\n"),
            PLAIN.replace('\n', "\r").replace(' ', "\u{a0}"),
            PLAIN.replace("\n\n", "\n"),
            PLAIN.replace("1.1 429 Too Many Requests", "2 429 "),
            format!("\u{feff}\n\n  {PLAIN}"),
            format!("HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 100 Continue\n\n{PLAIN}"),
            format!("HTTP/1.1 407\nvia: proxy\n\nHTTP/2 308\nlocation: /v2\n\n{PLAIN}"),
            PLAIN.replace("4\n", "4\ncontent-encoding: br\ncontent-length: 900\n"),
        ];
        let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for paste in pastes.map(String::into_bytes).into_iter().chain([utf16]) {
            let response = parse(&paste).unwrap();
            assert_eq!(response.status(), 429);
            assert_eq!(response.headers().len(), 1);
            assert_eq!(response.headers()["retry-after"], "4");
            assert_eq!(response.body(), "{}");
        }
    }

    #[test]
    fn a_compressed_body_keeps_its_encoding() {
        let response = parse(b"HTTP/2 429\ncontent-encoding: gzip\n\n\x1f\x8b\x08\r\n").unwrap();
        assert_eq!(response.headers()["content-encoding"], "gzip");
        assert_eq!(response.body(), &b"\x1f\x8b\x08\r\n"[..]);
    }

    #[test]
    fn other_input_is_refused_with_the_cause() {
        for (paste, cause) in [
            (" \n", "is empty"),
            ("\n{\"error\":{}}", "line 2 is not a status line"),
            ("HTTP/1.1 busy", "line 1 is not a status line"),
            ("HTTP/1.1 429\nslow down please", "line 2 is not a header"),
            ("HTTP/1.1 429\n\nretry-after: 4", "line 3 is a header"),
            ("HTTP/1.1 100 Continue\n\n", "interim 100"),
        ] {
            let message = parse(paste.as_bytes()).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
