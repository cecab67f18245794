//! Toolward's MCP proxy. With an agent's bundle it is a sidecar, and with a server's it is a guard.
//!
//! A message passes through three layers: `front` (clients, their transports and eras), `relay` (catalogs,
//! the decision, routing) and `upstream` (servers, their transports and eras).

mod front;
mod limits;
mod listen;
mod logging;
mod memory;
mod mounted;
mod proxy;
mod relay;
mod report;
mod upstream;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use limits::Limits;
pub use logging::Logging;
pub use proxy::{Options, Proxy, terminated};

/// No lock here guards an invariant that a panic could leave half-made, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
