//! Renews the SigV4 signature of a request that has waited.
//!
//! Handing the request back to the SDK to sign would cost it its place in the queue.

use std::time::{Duration, SystemTime};

use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_smithy_runtime_api::client::{
    auth::AuthSchemeId,
    identity::{Identity, ResolveCachedIdentity},
    orchestrator::HttpRequest,
    runtime_components::{GetIdentityResolver, RuntimeComponents},
};
use aws_smithy_types::config_bag::ConfigBag;
use http::{HeaderMap, Request, header::AUTHORIZATION};
use jiff::{civil::DateTime, tz::TimeZone};
use tower::BoxError;

use crate::Body;

/// The SDK replaces temporary credentials only seconds before they expire, so a signature is
/// renewed long before its date is a problem.
const RENEW_AFTER: Duration = Duration::from_secs(1);

/// AWS accepts a signature for five minutes. The rest is left for the journey and for clocks.
const STALE_AFTER: Duration = Duration::from_secs(4 * 60);

const DATE: &str = "x-amz-date";
const SESSION_TOKEN: &str = "x-amz-security-token";

/// Keeps the signature of one call's attempts fresh.
pub(super) struct Signer {
    components: RuntimeComponents,
    /// When the SDK signed, by its own clock.
    signed_at: SystemTime,
    /// The SDK signs a body only if it is in memory.
    signs_body: bool,
}

impl Signer {
    pub(super) fn new(components: RuntimeComponents, request: &HttpRequest) -> Self {
        Self {
            signed_at: now(&components),
            signs_body: request.body().bytes().is_some(),
            components,
        }
    }

    /// Signs `request` again if it has waited. It fails rather than leave a stale signature.
    pub(super) async fn refresh(&self, request: &mut Request<Body>) -> Result<(), BoxError> {
        let authorization = text(request.headers(), AUTHORIZATION.as_str()).unwrap_or("");
        if self.age() < RENEW_AFTER || !authorization.starts_with("AWS4-") {
            return Ok(());
        }
        let scope = Scope::of(request.headers()).filter(Scope::has_usual_rules);
        let Some((scope, payload)) = scope.zip(self.payload(request)) else {
            return match self.age() < STALE_AFTER {
                true => Ok(()),
                false => Err("the request waited too long for its signature, \
                              which is of a kind that cannot be renewed"
                    .into()),
            };
        };

        let identity = self.identity().await?;
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(scope.region)
            .name(scope.service)
            // Counting from the first date keeps the SDK's correction for a wrong clock.
            .time(scope.date + self.age())
            .settings(SigningSettings::default())
            .build()?;
        let headers = (scope.signed_headers.split(';'))
            .filter(|name| ![DATE, SESSION_TOKEN].contains(name))
            .flat_map(|name| {
                request
                    .headers()
                    .get_all(name)
                    .iter()
                    .map(move |v| (name, v))
            })
            .filter_map(|(name, value)| Some((name, str::from_utf8(value.as_bytes()).ok()?)));
        let (method, uri) = (request.method().as_str(), request.uri().to_string());
        let signable = SignableRequest::new(method, uri, headers, payload)?;
        let (new_headers, _) = sign(signable, &parameters.into())?.into_parts();

        request.headers_mut().remove(SESSION_TOKEN);
        new_headers.apply_to_request_http1x(request);
        Ok(())
    }

    fn age(&self) -> Duration {
        let age = now(&self.components).duration_since(self.signed_at);
        age.unwrap_or_default()
    }

    /// The body as the SDK signed it, unless that cannot be repeated.
    fn payload<'a>(&self, request: &'a Request<Body>) -> Option<SignableBody<'a>> {
        let body = request.body();
        match text(request.headers(), "x-amz-content-sha256") {
            // The signature of each chunk depends on the request's.
            Some(hash) if hash.starts_with("STREAMING-AWS4") => None,
            Some(hash) => Some(SignableBody::Precomputed(hash.to_owned())),
            None if !self.signs_body => Some(SignableBody::UnsignedPayload),
            None => body
                .is_whole()
                .then(|| SignableBody::Bytes(body.buffered())),
        }
    }

    /// The SDK's current credentials, through its cache.
    async fn identity(&self) -> Result<Identity, BoxError> {
        let resolver = (self
            .components
            .identity_resolver(AuthSchemeId::new("sigv4")))
        .ok_or("the SDK has no credentials to sign with")?;
        let (cache, config) = (self.components.identity_cache(), ConfigBag::base());
        cache
            .resolve_cached_identity(resolver, &self.components, &config)
            .await
    }
}

/// What a signature covers.
struct Scope<'a> {
    date: SystemTime,
    region: &'a str,
    service: &'a str,
    signed_headers: &'a str,
}

impl<'a> Scope<'a> {
    /// Reads `AWS4-HMAC-SHA256 Credential=key/day/region/service/aws4_request, SignedHeaders=a;b, …`.
    fn of(headers: &'a HeaderMap) -> Option<Self> {
        let fields = text(headers, AUTHORIZATION.as_str())?.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let field = |name| fields.split(',').find_map(|f| f.trim().strip_prefix(name));
        let mut credential = field("Credential=")?.rsplit('/').skip(1);
        let date = DateTime::strptime("%Y%m%dT%H%M%SZ", text(headers, DATE)?).ok()?;
        Some(Self {
            date: TimeZone::UTC.to_timestamp(date).ok()?.try_into().ok()?,
            service: credential.next()?,
            region: credential.next()?,
            signed_headers: field("SignedHeaders=")?,
        })
    }

    /// S3 and its relatives encode paths in their own way, and some have their own credentials.
    fn has_usual_rules(&self) -> bool {
        !self.service.starts_with("s3")
    }
}

fn now(components: &RuntimeComponents) -> SystemTime {
    components.time_source().unwrap_or_default().now()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
