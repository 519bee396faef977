//! The core by itself: no runner, no store and no model.

mod desk;
mod inputs;
mod plans;
mod properties;
mod wire;
