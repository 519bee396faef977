//! What the store adds to the core's rules: leases, and their fencing. Pure: each rule takes a head
//! and the time, and gives the next head or a refusal.

pub mod commit;
pub mod input;
pub mod lease;
