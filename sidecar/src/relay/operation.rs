//! From a client's request to a decision. Every request that can reach an upstream starts here.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use serde_json::json;
use toolward_policy::catalog::Kind;
use toolward_policy::{Condition, Decision, Permit, Refusal, Scope};

use super::{Context, Endpoint, Flight, Identity, Relay, View, search};
use crate::limits::{MAX_NAME_BYTES, SMALL_BYTES};
use crate::lock;
use crate::memory::{self, Full, Share};
use crate::report::Record;
use crate::upstream::{Caller, Failure, Request};
use crate::wire::fault::{Fault, OVER_LIMIT, REFUSED, RESOURCE_NOT_FOUND, shorten};
use crate::wire::json::{self, Object};

/// A request about one tool, prompt or resource.
#[derive(Clone, Debug)]
pub struct Operation {
    pub request: Request,
    pub kind: Kind,
    /// As the client knows it.
    pub name: String,
    /// It continues a call that has already been counted against its limits.
    pub counted: bool,
    /// It is what a call of `call_tool` asked for.
    pub(super) unwrapped: bool,
}

pub enum Started {
    /// Answered without an upstream.
    Done(Object),
    Flight(Box<Flight>),
}

impl Operation {
    /// `None` for a method that is not about one item.
    pub fn parse(method: &str, mut params: Object, meta: Object) -> Option<Result<Self, Fault>> {
        let reference = params.object("ref").unwrap_or_default();
        let (method, kind) = match method {
            "tools/call" => ("tools/call", Kind::Tool),
            "prompts/get" => ("prompts/get", Kind::Prompt),
            "resources/read" => ("resources/read", Kind::Resource),
            "resources/subscribe" => ("resources/subscribe", Kind::Resource),
            "completion/complete" if reference.text("type").as_deref() == Some("ref/prompt") => {
                ("completion/complete", Kind::Prompt)
            }
            "completion/complete" => ("completion/complete", Kind::Template),
            _ => return None,
        };
        // Tasks are not offered, and a receiver that does not offer them runs the request at once.
        params.take("task");
        let holder = if method == "completion/complete" { &reference } else { &params };
        let key = if matches!(kind, Kind::Tool | Kind::Prompt) { "name" } else { "uri" };
        let meant = ["name", "uri", "arguments", "ref", "type", "task", "_meta", "inputResponses", "requestState"];
        let parsed = match (params.lookalike(&meant).or(reference.lookalike(&meant)), holder.text(key)) {
            (Some(meant), _) => Err(format!("A key could be mistaken for {meant:?}; remove it")),
            _ if kind == Kind::Template && reference.text("type").as_deref() != Some("ref/resource") => {
                Err("\"ref.type\" must be \"ref/prompt\" or \"ref/resource\"".into())
            }
            _ if params.given("arguments").is_some_and(|arguments| !arguments.starts_with(b"{")) => {
                Err("\"arguments\" must be an object".into())
            }
            (None, Some(name)) if name.len() <= MAX_NAME_BYTES => Ok(name.into_owned()),
            _ => Err(format!("{key:?} must be text of at most {MAX_NAME_BYTES} bytes")),
        };
        let request = Request { meta, ..Request::new(method, params) };
        Some(
            parsed
                .map(|name| Self { request, kind, name, counted: false, unwrapped: false })
                .map_err(Fault::invalid_params),
        )
    }

    pub fn arguments(&self) -> Option<&Bytes> {
        self.request.params.given("arguments")
    }

    /// A condition reads the arguments into trees of its own, which last only until the decision is made.
    pub(super) async fn room_for_conditions(&self, view: &View) -> Result<(), Full> {
        /// Measured on a list of small objects, which is the worst case.
        const BYTES_PER_VALUE: usize = 720;
        let Some(arguments) = self.arguments().filter(|_| view.has_conditions) else { return Ok(()) };
        let cost = 2 * arguments.len() + BYTES_PER_VALUE * json::most_values(arguments).min(Condition::MAX_VALUES);
        if cost > memory::limit() / 32 { Box::pin(memory::room(cost)).await } else { Ok(()) }
    }

    /// Calls and reads count against limits. Subscribing and completing do not.
    fn is_limited(&self) -> bool {
        !self.counted && !matches!(self.request.method, "resources/subscribe" | "completion/complete")
    }

    /// The request that the permit allows: it names what was decided on, whatever the client wrote.
    pub(super) fn permitted(&self, permit: &Permit) -> Request {
        let mut request = self.request.clone();
        let (key, name) =
            (if matches!(self.kind, Kind::Tool | Kind::Prompt) { "name" } else { "uri" }, json::encode(permit.name()));
        if request.method == "completion/complete" {
            let kind = if self.kind == Kind::Prompt { r#""ref/prompt""# } else { r#""ref/resource""# };
            request.params.set("ref", Object::default().with("type", kind).with(key, name));
        } else {
            request.params.set(key, name);
        }
        request
    }

    /// What the client gets in place of a result.
    pub(super) fn refused(&self, refusal: Refusal, view: &View) -> Result<Object, Fault> {
        let name = shorten(&self.name);
        match (refusal, self.kind) {
            (Refusal::Unknown, Kind::Tool) => Err(Fault::invalid_params(format!("Unknown tool: {name}"))),
            (Refusal::Unknown, Kind::Prompt) => Err(Fault::invalid_params(format!("Unknown prompt: {name}"))),
            (Refusal::Unknown, Kind::Template) => {
                Err(Fault::invalid_params(format!("Unknown resource template: {name}")))
            }
            (Refusal::Unknown, Kind::Resource) => {
                Err(Fault::new(RESOURCE_NOT_FOUND, "Resource not found").data(&json!({"uri": self.name})))
            }
            (Refusal::Unlisted { server }, _) => {
                let outage = view.snapshot.upstreams[server].outage();
                let outage =
                    outage.unwrap_or_else(|| Failure::Unreachable("it has only just come up; try again".into()));
                Err(outage.into_fault(view.snapshot.name(server, view.table.subject())))
            }
            (Refusal::Condition(message) | Refusal::Limited { message, .. }, Kind::Tool) => Ok(tool_error(&message)),
            (Refusal::Condition(message) | Refusal::Limited { message, .. }, _) => Err(Fault::new(REFUSED, message)),
        }
    }
}

/// A tool's result that tells the model what went wrong.
pub(super) fn tool_error(text: &str) -> Object {
    Object::default().with("content", json::encode(&json!([{"type": "text", "text": text}]))).with("isError", "true")
}

impl Relay {
    pub async fn start(
        self: &Arc<Self>,
        context: &Context,
        caller: Caller,
        mut operation: Operation,
    ) -> Result<Started, Fault> {
        let identity = &context.identity;
        let mut mirrors = context.mirrors.as_ref();
        if identity.endpoint == Endpoint::Search && operation.request.method == "tools/call" && !operation.unwrapped {
            match operation.name.as_str() {
                search::FIND => {
                    let (view, _) = self.settled(identity, View::includes).await?;
                    if view.index.get().is_none() {
                        memory::room(view.size(Scope::All, Kind::Tool)).await?;
                    }
                    // Its size is not known until it is made.
                    let found = search::find(&view, operation.arguments(), caller.era);
                    memory::admit(if found.size() > SMALL_BYTES { Share::Large } else { Share::Small }, 0)?;
                    return Ok(Started::Done(found));
                }
                search::CALL => match search::unwrap(&mut operation) {
                    Ok(()) => (mirrors, operation.unwrapped) = (None, true),
                    Err(why) => return Ok(Started::Done(tool_error(&why))),
                },
                _ => return self.not_offered(identity, &operation).map(Started::Done),
            }
        }
        let slot = self.calls.clone().try_acquire_owned().map_err(|_| {
            let limit = self.hub.limits.max_calls;
            Fault::new(OVER_LIMIT, format!("{limit} calls are in flight, which is the limit (--max-calls); try again"))
        })?;

        let (view, scope) = self.settled_for(identity, &operation).await?;
        operation.room_for_conditions(&view).await?;
        if let Some(headers) = mirrors {
            check_mirrors(&view, scope, &operation, headers)?;
        }
        operation.request.headers.clone_from(&context.trace);
        match self.decide(&view, scope, identity, &operation, None) {
            (Ok(permit), record) => {
                let flight =
                    Flight::new(self.clone(), identity.clone(), caller, operation, (view, permit), record, slot);
                Ok(Started::Flight(Box::new(flight)))
            }
            (Err(refusal), record) => {
                self.reporter.refused(record);
                operation.refused(refusal, &view).map(Started::Done)
            }
        }
    }

    /// Waits for the servers that the operation could be for.
    pub(super) async fn settled_for(
        &self,
        identity: &Identity,
        operation: &Operation,
    ) -> Result<(Arc<View>, Scope), Fault> {
        let named = matches!(operation.kind, Kind::Tool | Kind::Prompt);
        let matters = |view: &View, scope, server| match named {
            true => view.table.might_own(scope, server, &operation.name),
            false => view.includes(scope, server) && view.table.grants_uri(server, &operation.name),
        };
        self.settled(identity, matters).await
    }

    /// The one decision point. The record is the start of the audit line, and replaces an `earlier` one.
    pub(super) fn decide(
        &self,
        view: &Arc<View>,
        scope: Scope,
        identity: &Arc<Identity>,
        operation: &Operation,
        earlier: Option<Record>,
    ) -> (Result<Permit, Refusal>, Record) {
        let decision = self.judge(view, scope, identity, operation);
        let record = self.reporter.begin(view, identity, operation, &decision, earlier);
        (decision.outcome, record)
    }

    pub(super) fn judge<'a>(
        &self,
        view: &'a View,
        scope: Scope,
        identity: &Identity,
        operation: &Operation,
    ) -> Decision<'a> {
        let (table, name) = (&view.table, operation.name.as_str());
        let mut budgets = lock(&self.budgets);
        let budgets = operation.is_limited().then(|| (&mut *budgets, Instant::now()));
        let listed = operation.kind == Kind::Template && table.find(scope, Kind::Template, name).is_some();
        if listed || matches!(operation.kind, Kind::Tool | Kind::Prompt) {
            let arguments = operation.arguments().filter(|_| operation.kind == Kind::Tool);
            return table.decide(scope, operation.kind, name, arguments.map(AsRef::as_ref), budgets);
        }
        table.decide_uri(scope, name, |server| has_named(view, server, identity, name), budgets)
    }

    /// The search endpoint lists two tools, so no other can be called there by its own name.
    fn not_offered(&self, identity: &Arc<Identity>, operation: &Operation) -> Result<Object, Fault> {
        let view = self.view(&identity.subject);
        self.reporter.refused(self.reporter.begin(&view, identity, operation, &Decision::unknown(), None));
        operation.refused(Refusal::Unknown, &view)
    }
}

/// Whether a server named a URI in one of its results, or in the `_meta` of a tool that the agent sees.
fn has_named(view: &View, server: usize, identity: &Identity, uri: &str) -> bool {
    let quoted = json::encode(uri);
    let mentions = |json: &Bytes| memchr::memmem::find(json, &quoted).is_some();
    let in_meta =
        |json: &Bytes| mentions(json) && Object::parse(json).is_ok_and(|tool| tool.get("_meta").is_some_and(mentions));
    view.snapshot.lane(server, identity).is_ok_and(|lane| lane.has_named(uri))
        || view
            .table
            .list(Scope::Server(server), Kind::Tool)
            .any(|entry| view.table.item(entry).json.as_ref().is_some_and(in_meta))
}

fn check_mirrors(view: &View, scope: Scope, operation: &Operation, headers: &http::HeaderMap) -> Result<(), Fault> {
    let tool = (operation.kind == Kind::Tool).then(|| view.table.find(scope, Kind::Tool, &operation.name)).flatten();
    let bindings = tool
        .filter(|entry| entry.is_visible())
        .and_then(|entry| view.health[entry.server].listed.as_ref()?.bindings.get(&view.table.item(entry).name));
    bindings.into_iter().flatten().try_for_each(|binding| binding.check(headers, operation.arguments()))
}
