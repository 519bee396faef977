//! The real runner and store, in simulated time, among seeded faults. See `docs/testing.md`.

mod agents;
mod campaign;
mod checker;
mod clients;
mod companions;
mod compose;
mod disk;
mod faults;
mod gateway;
mod model;
mod network;
mod process;
#[path = "../support/promises.rs"]
mod promises;
mod rest;
mod seeded;
mod sim;
mod stories;
mod watchers;
mod witness;
mod workers;
mod world;
