//! Which variable holds the key for a host, and which header carries it.

use http::{HeaderMap, HeaderValue, Uri, header::AUTHORIZATION};

use super::endpoint::MESSAGES;

/// Goes to whatever `--url` names, and comes before a vendor's variable.
const ANY_HOST: &str = "BULK_API_KEY";
const ANTHROPIC_VERSION: HeaderValue = HeaderValue::from_static("2023-06-01");

#[derive(Clone, Copy, PartialEq)]
enum Vendor {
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

    fn of(url: &Uri) -> Self {
        let host = format!(".{}", url.host().unwrap_or_default().to_ascii_lowercase());
        let known = Self::DOMAINS
            .iter()
            .find(|(domain, _)| host.ends_with(domain));
        known.map_or(Self::Other, |(_, vendor)| *vendor)
    }

    fn variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi => &["OPENAI_API_KEY"],
            Self::Anthropic => &["ANTHROPIC_API_KEY"],
            Self::Azure => &["AZURE_OPENAI_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::Other => &[],
        }
    }
}

pub(crate) struct Key {
    /// The variable that was read, or the one to set.
    pub(crate) variable: &'static str,
    vendor: Vendor,
    /// The key alone, and as a bearer token.
    values: Option<(HeaderValue, HeaderValue)>,
}

impl Key {
    pub(crate) fn find(url: &Uri, env: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let vendor = Vendor::of(url);
        if vendor != Vendor::Other && url.scheme_str() != Some("https") {
            return Err(
                "--url must start with https://, or the key would travel in the clear".into(),
            );
        }
        let found = [ANY_HOST]
            .iter()
            .chain(vendor.variables())
            .find_map(|name| {
                let key = env(name).filter(|key| !key.trim().is_empty())?;
                Some((*name, key))
            });
        let Some((variable, key)) = found else {
            return match vendor.variables().first() {
                Some(variable) => Err(format!("this host needs a key: set {variable}")),
                None => Ok(Self {
                    variable: ANY_HOST,
                    vendor,
                    values: None,
                }),
            };
        };
        let secret = |prefix| {
            let mut value = HeaderValue::try_from(format!("{prefix}{}", key.trim()))
                .map_err(|_| format!("{variable} holds a character that no key has"))?;
            value.set_sensitive(true);
            Ok::<_, String>(value)
        };
        let values = Some((secret("")?, secret("Bearer ")?));
        Ok(Self {
            variable,
            vendor,
            values,
        })
    }

    /// Adds the headers that the API at `path` expects.
    pub(crate) fn sign(&self, path: &str, headers: &mut HeaderMap) {
        let speaks_anthropic = path.ends_with(MESSAGES) && self.vendor != Vendor::OpenAi
            || self.vendor == Vendor::Anthropic && !path.ends_with("/completions");
        if speaks_anthropic {
            headers.insert("anthropic-version", ANTHROPIC_VERSION);
        }
        let Some((plain, bearer)) = self.values.clone() else {
            return;
        };
        let speaks_gemini = !path.contains("/openai/")
            && (self.vendor == Vendor::Gemini || path.starts_with("/v1beta/models/"));
        if speaks_anthropic {
            headers.insert("x-api-key", plain);
        } else if speaks_gemini {
            headers.insert("x-goog-api-key", plain);
        } else if self.vendor == Vendor::Azure || path.starts_with("/openai/deployments/") {
            headers.insert("api-key", plain);
        } else {
            headers.insert(AUTHORIZATION, bearer);
        }
    }
}
