//! Families of error codes, so that a vendor's new code is read by what it says.

/// How the code of a throttle ends, before any of the [`SUFFIXES`].
const THROTTLES: [&str; 6] = [
    "ratelimit",
    "ratelimited",
    "throttled",
    "throttling",
    "toomanyrequests",
    "requestlimit",
];
const SUFFIXES: [&str; 5] = ["exception", "error", "exceeded", "reached", "hit"];

/// What the code says when a request is at fault, whoever sends it and however often.
#[rustfmt::skip]
const REQUEST_FAULTS: &[&str] = &[
    "invalid", "unsupported", "validation", "badrequest", "mismatch", "notfound", "emptyimage",
    "downloadimage", "parseerror", "inspection",
    "toolarge", "toolong", "toosmall", "contextlength", "contextsize", "contextwindow",
    "policy", "violation", "safety", "contentfilter", "moderation",
    "authentic", "unauthorized", "permission", "forbidden", "denied",
];

#[rustfmt::skip]
const SERVER_FAULTS: &[&str] = &[
    "servererror", "internal", "apierror", "timeout", "deadlineexceeded", "gateway", "upstream",
];

/// `ThrottledException`, `userRateLimitExceeded` or `graphql_rate_limit`, but not
/// `invalid_rate_limit`.
pub(super) fn is_throttle(code: &str) -> bool {
    let letters = letters(code);
    let stem = SUFFIXES.iter().fold(&*letters, |stem, suffix| {
        stem.strip_suffix(suffix).unwrap_or(stem)
    });
    THROTTLES.iter().any(|it| stem.ends_with(it)) && !is_request_fault(code)
}

pub(super) fn is_request_fault(code: &str) -> bool {
    let letters = letters(code);
    REQUEST_FAULTS.iter().any(|it| letters.contains(it)) && !is_server_fault(code)
}

pub(super) fn is_server_fault(code: &str) -> bool {
    let letters = letters(code);
    SERVER_FAULTS.iter().any(|it| letters.contains(it))
}

/// `model_not_found`, `DeploymentNotFound`, `unknown_model` and the like.
pub(super) fn is_missing_model(code: &str) -> bool {
    let letters = letters(code);
    ["model", "deployment"].iter().any(|subject| {
        let Some((before, after)) = letters.split_once(subject) else {
            return false;
        };
        let states = [
            "notfound",
            "notexist",
            "notavailable",
            "decommissioned",
            "deprecated",
            "retired",
        ];
        matches!((before, after), ("unknown" | "invalid" | "nosuch", ""))
            || states.iter().any(|state| after.starts_with(state))
    })
}

/// A code, which is in lower case, without its separators.
fn letters(code: &str) -> String {
    code.replace(['_', '-', '.', ' '], "")
}
