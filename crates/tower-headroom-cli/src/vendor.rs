//! The vendors whose hosts are known, and how each takes its key.

use http::{HeaderName, Uri, header::AUTHORIZATION};

pub(crate) const ANTHROPIC_KEY: HeaderName = HeaderName::from_static("x-api-key");
pub(crate) const AZURE_KEY: HeaderName = HeaderName::from_static("api-key");
pub(crate) const GEMINI_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");

/// The headers in which SDKs send their key.
pub(crate) static KEY_HEADERS: [HeaderName; 4] =
    [AUTHORIZATION, ANTHROPIC_KEY, AZURE_KEY, GEMINI_KEY];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vendor {
    OpenAi,
    Anthropic,
    Azure,
    Gemini,
    Other,
}

impl Vendor {
    const DOMAINS: [(&str, Self); 6] = [
        (".api.openai.com", Self::OpenAi),
        (".api.anthropic.com", Self::Anthropic),
        (".openai.azure.com", Self::Azure),
        (".cognitiveservices.azure.com", Self::Azure),
        (".services.ai.azure.com", Self::Azure),
        (".generativelanguage.googleapis.com", Self::Gemini),
    ];

    pub(crate) fn of(url: &Uri) -> Self {
        let host = format!(".{}", url.host().unwrap_or_default().to_ascii_lowercase());
        let known = Self::DOMAINS
            .iter()
            .find(|(domain, _)| host.ends_with(domain));
        known.map_or(Self::Other, |(_, vendor)| *vendor)
    }
}

/// The header in which the API at the base `url` expects a key.
pub(crate) fn key_header(url: &Uri) -> HeaderName {
    match Vendor::of(url) {
        Vendor::Anthropic => ANTHROPIC_KEY,
        Vendor::Azure => AZURE_KEY,
        Vendor::Gemini if !url.path().contains("/openai") => GEMINI_KEY,
        _ => AUTHORIZATION,
    }
}
