//! The core by itself: no runner, no store and no model.

mod desk;
mod fakes;
mod gateway;
mod inputs;
mod plans;
mod properties;
mod wire;
