//! ToolGroup: a named set of tools.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::GroupStatus;
use crate::values::{Annotations, Items, Pattern};

/// A named set of tools, prompts and resources, for policies to refer to and agents to browse.
#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "toolward.dev",
    version = "v1alpha1",
    kind = "ToolGroup",
    doc = "A named set of tools, prompts and resources.",
    namespaced,
    category = "toolward",
    status = "GroupStatus",
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".spec.parent"}"#
)]
pub struct ToolGroupSpec {
    /// A ToolGroup in this namespace. A group holds its own members and those of all its descendants.
    #[schemars(length(min = 1, max = 253))]
    pub parent: Option<String>,
    /// A short name for people and models.
    #[schemars(length(max = 256))]
    pub title: Option<String>,
    /// What the group is for.
    #[schemars(length(max = 4096))]
    pub description: Option<String>,
    /// Free-form data, sent to agents as the group's `_meta`.
    #[serde(default)]
    #[schemars(schema_with = "crate::definition::free_form")]
    pub meta: Option<serde_json::Map<String, serde_json::Value>>,
    /// Visible, or Hidden: policies can use the group, but agents never hear of it.
    #[serde(default)]
    pub visibility: Visibility,
    /// What the group holds.
    #[schemars(length(max = 256))]
    pub members: Option<Vec<Member>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Visibility {
    #[default]
    Visible,
    Hidden,
}

/// Some of a server's items. A member gets only the kinds that it lists.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [crate::definition::lists_items()]))]
pub struct Member {
    /// A pattern of MCPServer names in this namespace, or NAMESPACE/NAME for a shared server.
    pub server: Pattern,
    #[serde(flatten)]
    pub items: Items,
    /// Only tools whose annotations have these values.
    pub annotations: Option<Annotations>,
}
