//! Reads a request: whose it is, which model it asks for, what it may cost and whether it can be
//! sent twice.
//!
//! ```
//! use bytes::Bytes;
//! use tower_headroom_core::request::{Facts, with_model};
//!
//! let (head, ()) = http::Request::post("https://api.openai.com/v1/chat/completions")
//!     .body(())?
//!     .into_parts();
//! let body = Bytes::from(r#"{"model": "large", "max_tokens": 50, "messages": []}"#);
//!
//! let facts = Facts::read(&head, &body);
//! assert_eq!(facts.model(), Some("large"));
//! assert_eq!(facts.estimate().max_output, Some(50));
//! assert!(facts.is_stateless_inference());
//!
//! let (_uri, body) = with_model(&head, &body, "small").unwrap();
//! assert_eq!(body, r#"{"model": "small", "max_tokens": 50, "messages": []}"#);
//! # Ok::<(), http::Error>(())
//! ```

mod abridged;
mod account;
mod class;
mod credentials;
mod facts;
mod fields;
pub(crate) mod json;
mod multipart;
mod portable;
mod prompt;
mod rewrite;
mod route;
mod tools;

pub use account::{account, account_id, is_signed};
pub use credentials::{is_credential, strip_credentials};
pub use facts::Facts;
pub(crate) use facts::{has_prompt_cache, is_encoded};
pub use portable::{portable_headers, portable_query};
pub use rewrite::with_model;
