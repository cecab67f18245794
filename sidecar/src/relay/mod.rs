//! The middle of the proxy: catalogs, decisions and routing. It knows no transport, and of eras only
//! that a list is prepared once for each.

mod flight;
mod lists;
mod operation;
mod search;
mod view;
mod watch;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arc_swap::ArcSwap;
pub use flight::{Event, Flight, Reply};
use http::{HeaderMap, HeaderName, HeaderValue};
pub use operation::{Operation, Started};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use toolward_policy::bundle::{Bundle, Guard, Role, Subject};
use toolward_policy::credentials::Credentials;
use toolward_policy::{Budgets, Scope};
pub use view::View;
pub use watch::{Subscriptions, Watcher};

use crate::limits::Limits;
use crate::lock;
use crate::memory::{self, Share};
use crate::report::Reporter;
use crate::upstream::{Failure, Hub, Lane, Notice, Origin, Question, Upstream};
use crate::wire::fault::Fault;

/// A guard keeps the views of this many agents.
const MAX_VIEWS: usize = 256;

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

/// A bundle and its upstreams. It is replaced whole.
pub struct Snapshot {
    pub bundle: Arc<Bundle>,
    pub credentials: Credentials,
    /// One for each of the bundle's servers.
    pub upstreams: Vec<Arc<Upstream>>,
    /// Absent in a guard.
    pub subject: Option<Arc<Subject>>,
}

impl Snapshot {
    pub fn guard(&self) -> Option<&Guard> {
        match &self.bundle.role {
            Role::Guard(guard) => Some(guard),
            Role::Sidecar(_) => None,
        }
    }

    /// What the agent calls a server.
    pub fn name(&self, server: usize, subject: &Subject) -> &str {
        self.bundle.servers[server].name_in(&subject.namespace)
    }

    pub fn lane(&self, server: usize, identity: &Identity) -> Result<Arc<Lane>, Failure> {
        self.upstreams[server].lane(identity.pod.as_ref().zip(self.guard().and_then(|guard| guard.per_pod)))
    }
}

type Views = HashMap<Arc<Subject>, Arc<View>>;

pub struct Relay {
    pub hub: Arc<Hub>,
    pub reporter: Reporter,
    /// One permit for each call in flight.
    pub calls: Arc<Semaphore>,
    /// Cancelled when the proxy begins to drain.
    pub stopping: CancellationToken,
    snapshot: ArcSwap<Snapshot>,
    /// The views of one generation of the hub.
    views: Mutex<(u64, Views)>,
    budgets: Mutex<Budgets>,
}

impl Relay {
    /// Starts with a bundle that denies everything. Also returns the questions asked outside any call.
    pub fn new(
        role: Role,
        limits: Limits,
        command: Vec<OsString>,
        reporter: Reporter,
    ) -> (Self, mpsc::Receiver<(Origin, Box<Question>)>) {
        let (hub, questions) = Hub::new(limits, &reporter.pod, command);
        let bundle = Bundle::empty(role, Some("no bundle has arrived yet".into()));
        let relay = Self {
            snapshot: ArcSwap::from_pointee(snapshot(bundle, Credentials::default(), &[], &hub)),
            hub,
            reporter,
            calls: Arc::new(Semaphore::new(limits.max_calls)),
            stopping: CancellationToken::new(),
            views: Mutex::default(),
            budgets: Mutex::default(),
        };
        (relay, questions)
    }

    /// Swaps in a bundle. Calls in flight keep their upstreams until they end.
    pub fn load(&self, bundle: Bundle, credentials: Credentials) {
        self.snapshot.store(Arc::new(snapshot(bundle, credentials, &self.snapshot().upstreams, &self.hub)));
        lock(&self.budgets).prune(Instant::now());
        self.forget_views();
        self.hub.announce(Notice::Changed);
    }

    /// Frees what can be prepared again.
    pub fn forget_views(&self) {
        lock(&self.views).1.clear();
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// An agent's view as of now. It is built on first use after each change.
    pub fn view(&self, subject: &Arc<Subject>) -> Arc<View> {
        let (generation, mut views) = (self.hub.generation(), lock(&self.views));
        if views.0 != generation || views.1.len() > MAX_VIEWS {
            *views = (generation, HashMap::new());
        }
        if let Some(view) = views.1.get(subject) {
            return view.clone();
        }
        if !memory::fits(Share::Large, 0) {
            views.1.clear();
        }
        let view = Arc::new(View::new(self.snapshot(), subject));
        views.1.insert(subject.clone(), view.clone());
        view
    }

    /// The view once the servers that `matter` have read their catalogs, or have had their time to.
    async fn settled(
        &self,
        identity: &Identity,
        matter: impl Fn(&View, Scope, usize) -> bool,
    ) -> Result<(Arc<View>, Scope), Fault> {
        let view = self.view(&identity.subject);
        let scope = view.scope(&identity.endpoint)?;
        let upstreams = view.snapshot.upstreams.iter().enumerate();
        let behind = upstreams.filter(|(server, upstream)| upstream.is_behind() && matter(&view, scope, *server));
        let waits: Vec<_> = behind.map(|(_, upstream)| upstream.caught_up()).collect();
        if waits.is_empty() {
            drop(waits);
            return Ok((view, scope));
        }
        futures_util::future::join_all(waits).await;
        let view = self.view(&identity.subject);
        view.scope(&identity.endpoint).map(|scope| (view, scope))
    }
}

fn snapshot(bundle: Bundle, credentials: Credentials, earlier: &[Arc<Upstream>], hub: &Arc<Hub>) -> Snapshot {
    let (guard, subject) = match &bundle.role {
        Role::Guard(guard) => (Some(guard), None),
        Role::Sidecar(subject) => (None, Some(Arc::new(subject.clone()))),
    };
    let upstream = |server: &toolward_policy::bundle::Server| {
        let (id, connection, credential) = (&server.id, &server.connection, credentials.of(server));
        let kept = earlier.iter().find(|upstream| upstream.is(id, connection, credential, guard)).cloned();
        kept.unwrap_or_else(|| Arc::new(Upstream::start(id, connection, credential, guard, hub)))
    };
    let upstreams = bundle.servers.iter().map(upstream).collect();
    Snapshot { bundle: Arc::new(bundle), credentials, upstreams, subject }
}
