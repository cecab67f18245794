//! The commands that answer a question and end. Each `run` gives false where the answer is no. Only `tools`
//! and `pin` start or contact a server.

pub mod check;
pub mod diff;
pub mod explain;
pub mod import;
pub mod pin;
pub mod test;
pub mod tools;
pub mod who_can;

use crate::catalog::Saved;
use crate::manifests::cluster::Origin;
use crate::output::Output;

/// The agent that is meant, and that an `mcp.json` is granted to, where a command names none.
pub const DEFAULT_AGENT: &str = "default";

/// The flags of a question about one tool.
#[derive(clap::Args)]
struct Inquiry {
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    catalog: Saved,
    #[command(flatten)]
    output: Output,
}
