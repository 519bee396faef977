//! This runner's place among the others: it shows the store that it lives, and claims sessions.

mod claims;
mod link;
mod overload;

pub use claims::keep_claiming;
pub use link::Link;
