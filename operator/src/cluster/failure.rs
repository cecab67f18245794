//! A failed request to the API server: what to say of it, and when to try again.

use std::time::Duration;

/// From 100 ms, doubling to half a minute.
pub fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(100) * 2u32.pow(failures.min(9))).min(Duration::from_secs(30))
}

pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
