//! What may happen to a session. Pure: each rule takes a head and the time, and gives the next head
//! or a refusal.

pub mod answer;
pub mod commit;
pub mod input;
pub mod lease;
pub mod restore;
