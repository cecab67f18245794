//! Who asks, where, and what came with the request.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use toolward_policy::bundle::Subject;

/// An address that a client uses.
#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    All,
    /// NAME or NAMESPACE/NAME.
    Server(String),
    Group(String),
    Search,
    ToolGroups,
}

/// Who asks, and where. A session or a held call belongs to exactly one of these.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub subject: Arc<Subject>,
    pub endpoint: Endpoint,
    /// In a guard: NAMESPACE/AGENT/ and then what the calling sidecar calls itself.
    pub pod: Option<Arc<str>>,
}

/// What came with one request, besides its body.
#[derive(Clone, Debug)]
pub struct Context {
    pub identity: Arc<Identity>,
    /// `traceparent` and `tracestate`: the only headers of a client that are passed on.
    pub trace: Vec<(HeaderName, HeaderValue)>,
    /// The headers of a modern HTTP request, which must agree with its body.
    pub mirrors: Option<HeaderMap>,
    /// In a guard: which of the sidecar's clients asks.
    pub client: Option<u64>,
}
