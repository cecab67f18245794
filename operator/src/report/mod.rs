//! Writes each resource's status when it differs from the stored one, and an Event when it turns bad.

mod conditions;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use conditions::{Situation, Verdict};
use futures_util::{StreamExt, stream};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use toolward_compiler::{Compiled, Id, Inputs, Kind};
use toolward_policy::status::{Listing, Upstream};

use crate::apply::Applier;
use crate::cluster::{Cluster, Raw, Resource, Type, describe};
use crate::fleet::Fleet;
use crate::names::FIELD_MANAGER;
use crate::plan::{Plan, World};
use crate::settings::Installation;
use crate::telemetry::Telemetry;

const CONCURRENCY: usize = 16;
/// The rest wait for the next pass, so that a flood of statuses never delays a revocation for long.
const MAX_WRITES: usize = 200;
const MAX_TOOLS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 4096;
/// States on the way to health, which deserve no Event.
const PASSING: [&str; 3] = ["Starting", "Pending", "AuditMode"];

/// One pass's plan, and what it was made from.
pub struct Pass<'a> {
    pub world: &'a World,
    pub inputs: &'a Inputs,
    pub compiled: &'a Compiled<'a>,
    pub plan: &'a Plan,
}

#[derive(Default)]
pub struct Reporter {
    /// By server id: the last catalog seen, with the generation it was seen at. It outlives the pods that saw it.
    listings: BTreeMap<String, (i64, Arc<Listing>)>,
    /// Where the next pass begins, so that statuses which keep failing cannot starve the others.
    resume_after: Option<Id>,
}

struct Update {
    id: Id,
    uid: String,
    status: Value,
    /// Each with its reason and note.
    events: Vec<(String, String)>,
}

impl Reporter {
    /// The statuses that differ from the stored ones.
    fn updates(
        &mut self,
        cluster: &Cluster,
        telemetry: &Telemetry,
        pass: &Pass,
        applier: &Applier,
        fleet: &Fleet,
    ) -> Vec<Update> {
        let (pods, outdated, observed) = (fleet.running(), applier.outdated(), cluster.observed());
        let mut accounts: HashMap<&str, Vec<&Upstream>> = HashMap::new();
        let mut seen = BTreeMap::new();
        telemetry.pods.reset();
        for (((namespace, _), guard), target, known) in &pods {
            let current =
                known.report.as_ref().filter(|report| known.unreachable.is_none() && target.is_loaded(report));
            let state = if current.is_some() {
                "current"
            } else if known.unreachable.is_some() {
                "unreachable"
            } else {
                "stale"
            };
            telemetry.pods.with_label_values(&[state]).inc();
            for upstream in
                known.report.iter().filter(|_| known.unreachable.is_none()).flat_map(|report| &report.upstreams)
            {
                let id = upstream
                    .server
                    .split_once('/')
                    .filter(|(home, _)| home == namespace)
                    .map(|(home, name)| Id::new(Kind::Server, home, name));
                let id = id.filter(|id| pass.compiled.workload(id).is_some() == *guard);
                let Some(resource) = id.and_then(|id| pass.world.resources.get(&id)) else { continue };
                accounts.entry(&upstream.server).or_default().push(upstream);
                let listing = upstream
                    .catalog_digest
                    .as_ref()
                    .filter(|_| current.is_some())
                    .and_then(|digest| fleet.listing(namespace, digest));
                seen.extend(listing.map(|listing| (upstream.server.clone(), (resource.generation, listing))));
            }
        }
        let servers = pass.world.resources.iter().filter(|(id, _)| id.kind == Kind::Server);
        let generations: HashMap<_, _> = servers.map(|(id, resource)| (id.qualified(), resource.generation)).collect();
        self.listings.retain(|server, (generation, _)| generations.get(server) == Some(generation));
        self.listings.append(&mut seen);
        let mut holders: HashMap<&str, Vec<_>> = HashMap::new();
        for (key, planned) in &pass.plan.bundles {
            planned.policies.keys().for_each(|policy| holders.entry(policy).or_default().push((key, &**planned)));
        }
        let (compiled, plan, listings) = (pass.compiled, pass.plan, &self.listings);
        let situation = Situation {
            compiled,
            plan,
            applier,
            observed: &observed,
            outdated,
            pods: &pods,
            holders,
            accounts,
            listings,
        };

        telemetry.resources.reset();
        let update = |(id, resource): (&Id, &Resource)| {
            let old: Value = serde_json::from_str(&resource.status).unwrap_or_default();
            let (status, events) = status(&situation, id, resource, &pass.inputs.resources[id], &old);
            telemetry
                .resources
                .with_label_values(&[id.kind.as_str(), status["conditions"][0]["status"].as_str().unwrap_or_default()])
                .inc();
            (status != old && !resource.deleting).then(|| Update {
                id: id.clone(),
                uid: resource.uid.clone(),
                status,
                events,
            })
        };
        let (later, earlier): (Vec<_>, Vec<_>) =
            pass.world.resources.iter().partition(|(id, _)| Some(*id) > self.resume_after.as_ref());
        let mut updates = Vec::new();
        for found in later.into_iter().chain(earlier).filter_map(update) {
            updates.extend((updates.len() <= MAX_WRITES).then_some(found));
        }
        updates
    }

    /// Says whether all were written.
    pub async fn report(
        &mut self,
        installation: &Installation,
        cluster: &Cluster,
        telemetry: &Telemetry,
        pass: &Pass<'_>,
        applier: &Applier,
        fleet: &Fleet,
    ) -> bool {
        let updates = self.updates(cluster, telemetry, pass, applier, fleet);
        self.resume_after = updates.get(MAX_WRITES).map(|last| last.id.clone());
        if self.resume_after.is_some() {
            cluster.changed.notify_one();
        }
        let written = stream::iter(updates)
            .map(|update| write(installation, cluster, telemetry, update))
            .buffer_unordered(CONCURRENCY);
        written.fold(true, async |all, this| all && this).await
    }
}

fn status(
    situation: &Situation,
    id: &Id,
    resource: &Resource,
    spec: &Value,
    old: &Value,
) -> (Value, Vec<(String, String)>) {
    let earlier = |kind: &str| {
        old["conditions"].as_array().into_iter().flatten().find(|c| c["type"] == kind).unwrap_or(&Value::Null)
    };
    let (mut status, mut events) = (json!({"observedGeneration": resource.generation}), Vec::new());
    let verdicts = match id.kind {
        Kind::Group => vec![("Ready", situation.group_ready(id)), ("Matched", situation.matched(id))],
        Kind::Policy => {
            let settled = earlier("Enforced")["status"] == "True"
                && earlier("Enforced")["observedGeneration"] == resource.generation;
            let (enforced, pods) =
                situation.enforced(id, spec["mode"] == "Audit", !spec["namespaceSelector"].is_null(), settled);
            status["pods"] = json!(pods);
            vec![("Ready", situation.policy_ready(id)), ("Enforced", enforced), ("Matched", situation.matched(id))]
        }
        Kind::Server => {
            match situation.listings.get(&id.qualified()) {
                Some((_, listing)) => describe_tools(listing, &mut status),
                // Until a pod looks again, what was last seen is the best there is.
                None if old["observedGeneration"] == resource.generation => status = old.clone(),
                None => {}
            }
            if status["pinDrift"].is_array() && status["pinDrift"] != old["pinDrift"] {
                let names: Vec<_> = status["pinDrift"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|tool| tool["name"].as_str())
                    .collect();
                events.push((
                    "PinDrift".into(),
                    format!("hidden until they are reviewed and pinned again: {}", names.join(", ")),
                ));
            }
            vec![("Ready", situation.server_ready(id)), ("Reachable", situation.reachable(id))]
        }
    };
    let condition = |(kind, Verdict(holds, reason, message)): (&str, Verdict)| {
        let (value, before) = (holds.map_or("Unknown", |holds| if holds { "True" } else { "False" }), earlier(kind));
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let bad = (holds == Some(false) && !PASSING.contains(&reason)) || reason == "PodUnreachable";
        if bad && (before["reason"] != reason || before["observedGeneration"] != resource.generation) {
            events.push((reason.into(), message.into()));
        }
        let since = if before["status"] == value {
            before["lastTransitionTime"].clone()
        } else {
            format!("{:.0}", jiff::Timestamp::now()).into()
        };
        json!({"type": kind, "status": value, "reason": reason, "message": message, "observedGeneration": resource.generation, "lastTransitionTime": since})
    };
    status["conditions"] = verdicts.into_iter().map(condition).collect();
    (status, events)
}

fn describe_tools(listing: &Listing, status: &mut Value) {
    let short = |name: &str| name[..name.floor_char_boundary(256)].to_owned();
    let tool = |(name, hints): (&String, _)| json!({"name": short(name), "annotations": hints});
    status["toolCount"] = listing.tools.len().into();
    status["tools"] = listing.tools.iter().take(MAX_TOOLS).map(tool).collect();
    if !listing.drift.is_empty() {
        status["pinDrift"] = listing
            .drift
            .iter()
            .take(MAX_TOOLS)
            .map(|(name, digest)| json!({"name": short(name), "digest": short(digest)}))
            .collect();
    }
}

async fn write(
    installation: &Installation,
    cluster: &Cluster,
    telemetry: &Telemetry,
    Update { id, uid, status, events }: Update,
) -> bool {
    let kind = Type::Ours(id.kind);
    let api_version = kind.resource().api_version;
    // The uid keeps this status off a namesake that has replaced the resource.
    let object = json!({"apiVersion": api_version, "kind": kind.kind(), "metadata": {"name": id.name, "uid": uid}, "status": status});
    let outcome = cluster
        .api(kind, &id.namespace)
        .patch_status(&id.name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))
        .await;
    telemetry.wrote(kind.kind(), &outcome);
    match outcome {
        Ok(stored) => {
            // Only the status is taken from the answer. Whether the resource exists, and its spec, are the watch's to say.
            let (mut observed, key) = (cluster.observed(), (id.namespace.clone(), id.name.clone()));
            if let Some(cached) = observed.resources[id.kind as usize].get_mut(&key).filter(|cached| cached.uid == uid)
            {
                cached.status = stored.text("status").into();
            }
        }
        Err(error) => {
            tracing::warn!("cannot write the status of {id}: {}", describe(&error));
            return false;
        }
    }
    for (reason, note) in events {
        let event = json!({
            "apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"generateName": "toolward-"},
            "regarding": {"apiVersion": api_version, "kind": kind.kind(), "namespace": id.namespace, "name": id.name, "uid": uid},
            "type": "Warning", "action": "Reconcile", "reason": reason, "note": note[..note.floor_char_boundary(1024)],
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "reportingController": "toolward.dev/operator", "reportingInstance": installation.identity,
        });
        telemetry.wrote(
            "Event",
            &cluster.api(Type::Event, &id.namespace).create(&PostParams::default(), &Raw::from(event)).await,
        );
    }
    true
}
