//! Output and pings in an answer that is flowing.

use tower_headroom_core::response::OutputScanner;

use crate::{Head, JSON, SSE, bodies::flushed};

const PINGS: &[&str] = &[
    ": a comment that is longer than the start of a line, data: 1\n\n",
    "event: ping\r\ndata: {\"at\": 17}\r\n\r\n",
    "data: {\"type\": \"keepalive\", \"sequence_number\": 123456}\n\n",
    "id: 4\rretry: 100\rdata:\r\r",
    "\n \n",
];

const OUTPUT: &[&str] = &[
    "data: {\"choices\":[{\"delta\":{\"content\":\"ping\"}}]}\n\n",
    "event: text\r\ndata: 1\r\n\r\n",
    "{\"response\":\"a\"}\n",
];

fn scanner(headers: &str) -> OutputScanner {
    OutputScanner::new(&Head::new(200, headers).1)
}

#[test]
fn pings_are_no_output_however_they_are_split() {
    for size in [1, 5, 1000] {
        let mut scanner = scanner(SSE);
        let mut outputs = |text: &str| {
            text.as_bytes()
                .chunks(size)
                .filter(|it| scanner.feed(it))
                .count()
        };
        for (ping, output) in PINGS
            .iter()
            .flat_map(|it| OUTPUT.iter().map(move |output| (it, output)))
        {
            assert_eq!(outputs(ping), 0, "{ping}");
            assert_ne!(outputs(output), 0, "{ping}{output}");
        }
    }
}

#[test]
fn each_part_of_a_long_line_is_output_but_padding_is_not() {
    let mut scanner = scanner(JSON);
    let chunks = ["  ", "{\"text\"", ": \"a", "\"}", " ", "\n"];
    let expected = [false, true, true, true, false, false];
    assert_eq!(chunks.map(|it| scanner.feed(it.as_bytes())), expected);
}

#[test]
fn compressed_pings_are_no_output() {
    for coding in ["gzip", "deflate", "br"] {
        let scanner = || scanner(&format!("{SSE}\ncontent-encoding: {coding}"));
        assert!(
            !scanner().feed(&flushed(coding, PINGS[1].as_bytes())),
            "{coding}"
        );
        assert!(
            scanner().feed(&flushed(coding, OUTPUT[0].as_bytes())),
            "{coding}"
        );
    }
}

#[test]
fn what_cannot_be_read_is_output() {
    for headers in [
        "content-type: audio/pcm",
        "content-encoding: lzma",
        "content-encoding: gzip",
    ] {
        assert!(scanner(headers).feed(PINGS[0].as_bytes()), "{headers}");
        assert!(!scanner(headers).feed(b""), "{headers}");
    }
}
