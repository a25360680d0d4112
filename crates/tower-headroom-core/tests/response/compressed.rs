//! Whole bodies under each `Content-Encoding`.

use bytes::Bytes;
use http::HeaderMap;
use tower_headroom_core::{Usage, UsageScanner, completion::decompress};

use crate::{
    Head,
    bodies::{CODINGS, compress},
};

fn headers(coding: &str) -> HeaderMap {
    Head::new(200, &format!("content-encoding: {coding}")).1
}

/// Long enough for several blocks in every coding.
fn answer() -> String {
    let numbers: Vec<_> = (0..50_000).collect();
    format!(r#"{{"data":{numbers:?},"usage":{{"prompt_tokens":7,"completion_tokens":2}}}}"#)
}

#[test]
fn usage_is_read_through_every_coding() {
    for coding in CODINGS {
        let body = compress(coding, answer().as_bytes());
        for size in [7, body.len()] {
            let mut scanner = UsageScanner::new(&headers(coding));
            body.chunks(size).for_each(|chunk| scanner.feed(chunk));
            assert_eq!(
                scanner.usage(),
                Some(Usage {
                    input: 7,
                    output: 2
                }),
                "{coding}"
            );
        }
    }
}

#[test]
fn only_a_whole_body_within_the_limit_is_decompressed() {
    let plain = answer();
    for coding in CODINGS {
        let body = Bytes::from(compress(coding, plain.as_bytes()));
        let read = |body: &Bytes, limit| decompress(&headers(coding), body, limit);
        assert!(
            read(&body, plain.len()).is_some_and(|it| it == plain),
            "{coding}"
        );
        assert!(read(&body, plain.len() - 1).is_none(), "{coding}");
        for end in [0, body.len() / 2, body.len() - 1] {
            assert!(
                read(&body.slice(..end), usize::MAX).is_none(),
                "{coding} {end}"
            );
        }
        let with_junk = [&body[..], b"junk"].concat().into();
        assert!(read(&with_junk, usize::MAX).is_none(), "{coding}");
    }
    assert!(decompress(&headers("gzip, br"), &Bytes::new(), 9).is_none());
}
