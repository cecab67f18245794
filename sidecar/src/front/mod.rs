//! The client side of the proxy. Transports turn bytes into messages, [`dispatch`] sorts them by era,
//! and each era's module turns a request into the relay's one form and its outcome back.

mod admission;
mod call;
mod dispatch;
mod held;
mod http;
mod legacy;
mod modern;
mod outlet;
mod params;
mod payload;
mod response;
mod rounds;
mod session;
mod sessions;
mod stdio;

use std::sync::Arc;

pub use admission::{is_local, is_loopback};
pub use http::answer;
pub use stdio::serve as serve_stdio;

use crate::relay::Relay;

pub struct Front {
    pub relay: Arc<Relay>,
    pub sessions: sessions::Sessions,
    pub held: held::Held,
    rounds: rounds::Rounds,
}

impl Front {
    pub fn new(relay: Arc<Relay>) -> Self {
        Self {
            sessions: sessions::Sessions::new(relay.hub.limits.max_sessions),
            held: held::Held::default(),
            rounds: rounds::Rounds::default(),
            relay,
        }
    }
}
