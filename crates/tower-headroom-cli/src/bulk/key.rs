//! Which variable holds the key for a host, and which header carries it.

use http::{HeaderMap, HeaderValue, Uri, header::AUTHORIZATION};

use super::endpoint::MESSAGES;
use crate::vendor::{ANTHROPIC_KEY, AZURE_KEY, GEMINI_KEY, Vendor};

/// Goes to whatever `--url` names, and comes before a vendor's variable.
const ANY_HOST: &str = "BULK_API_KEY";
const ANTHROPIC_VERSION: HeaderValue = HeaderValue::from_static("2023-06-01");

/// Stands for a variable's name where the key is not from one.
const CONFIGURED: &str = "the keys in --config and --header";

fn variables(vendor: Vendor) -> &'static [&'static str] {
    match vendor {
        Vendor::OpenAi => &["OPENAI_API_KEY"],
        Vendor::Anthropic => &["ANTHROPIC_API_KEY"],
        Vendor::Azure => &["AZURE_OPENAI_API_KEY"],
        Vendor::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        Vendor::Other => &[],
    }
}

fn secure_vendor(url: &Uri) -> Result<Vendor, String> {
    match Vendor::of(url) {
        vendor if vendor == Vendor::Other || url.scheme_str() == Some("https") => Ok(vendor),
        _ => Err("--url must start with https://, or the key would travel in the clear".into()),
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
    /// For a run whose key, if it needs one, comes from somewhere else than the environment.
    pub(crate) fn elsewhere(url: &Uri) -> Result<Self, String> {
        Ok(Self {
            variable: CONFIGURED,
            vendor: secure_vendor(url)?,
            values: None,
        })
    }

    pub(crate) fn find(url: &Uri, env: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let vendor = secure_vendor(url)?;
        let found = [ANY_HOST].iter().chain(variables(vendor)).find_map(|name| {
            let key = env(name).filter(|key| !key.trim().is_empty())?;
            Some((*name, key))
        });
        let Some((variable, key)) = found else {
            return match variables(vendor).first() {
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
            headers.insert(ANTHROPIC_KEY, plain);
        } else if speaks_gemini {
            headers.insert(GEMINI_KEY, plain);
        } else if self.vendor == Vendor::Azure || path.starts_with("/openai/deployments/") {
            headers.insert(AZURE_KEY, plain);
        } else {
            headers.insert(AUTHORIZATION, bearer);
        }
    }
}
