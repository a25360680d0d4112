//! Gives the body of a 200 to everything that reads one: the peek, the scanners, the cache's check
//! for completeness, and the merging and splitting of embeddings.
//!
//! The first line is the limit on the peek.
#![no_main]

use headroom_fuzz::{Message, same_in_any_chunks};
use http::StatusCode;
use serde_json::Value;
use tower_headroom_core::{
    UsageScanner,
    completion::{Ending, decompress, is_complete},
    embeddings::{self, Inputs, Portion},
    response::{OutputScanner, Peek},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(message) = Message::read(input) else {
        return;
    };
    let limit = message.first_line.parse().unwrap_or(usize::MAX);
    let limit = limit.min(Peek::DEFAULT_LIMIT);
    message.verdict(StatusCode::OK, limit);
    for streams in [false, true] {
        let peek = || Peek::of_inference(StatusCode::OK, &message.headers, limit, streams);
        message.verdict_with(StatusCode::OK, peek);
    }
    scan(&message);

    let is_whole = |ending| is_complete(&message.headers, &message.body, ending, limit);
    assert!(is_whole(Ending::Clean) || !is_whole(Ending::Abandoned));

    merge_with_itself(&message.body);
    split_in_two(&message.body);
});

fn scan(Message { headers, body, .. }: &Message<'_>) {
    let usage = |size| {
        let mut scanner = UsageScanner::new(headers);
        body.chunks(size).for_each(|chunk| scanner.feed(chunk));
        scanner.usage()
    };
    let has_output = |size| {
        let mut scanner = OutputScanner::new(headers);
        body.chunks(size)
            .filter(|chunk| scanner.feed(chunk))
            .count()
            > 0
    };
    // How much comes out of a corrupt body before its fault depends on the chunks.
    if decompress(headers, body, Peek::DEFAULT_LIMIT).is_some() {
        same_in_any_chunks(|size| (usage(size), has_output(size)));
    } else {
        _ = (usage(7), has_output(7));
    }
}

fn merge_with_itself(request: &[u8]) -> Option<()> {
    let one = Inputs::read(request)?;
    let merged = embeddings::merge(&one.settings, [one.list; 2]);
    let both = Inputs::read(&merged).expect("a merged request can be read");
    assert_eq!((both.settings, both.count), (one.settings, one.count * 2));
    Some(())
}

/// Each row must reach the caller whose input it answers, with its vector unchanged.
fn split_in_two(answer: &[u8]) -> Option<()> {
    let portions = [(1, 3), (2, 4)].map(|(rows, weight)| Portion { rows, weight });
    let parts = embeddings::split(answer, &portions)?;
    let whole: Value = serde_json::from_slice(answer).ok()?;
    let mut rows = whole["data"].as_array().expect("a list of rows").clone();
    rows.sort_by_key(|row| row["index"].as_u64());

    let mut rows = rows.iter();
    for (part, portion) in parts.iter().zip(portions) {
        let part: Value = serde_json::from_slice(part).expect("a part is JSON");
        for (index, row) in rows.by_ref().take(portion.rows).enumerate() {
            assert_eq!(part["data"][index]["index"], index);
            assert_eq!(part["data"][index]["embedding"], row["embedding"]);
        }
    }
    Some(())
}
