//! The three ways to carry messages to a server. They know nothing of methods, and little of eras.

pub mod child;
mod dial;
pub mod http;
mod oauth;
mod pool;
pub mod sse;
pub mod streamable;

pub use dial::Dialer;
pub use pool::Pool;
