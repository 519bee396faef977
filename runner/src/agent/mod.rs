//! An agent: its model, tools and rules, and the loop in which the model proposes calls.

pub(crate) mod alias;
pub(crate) mod arguments;
pub(crate) mod cure;
pub(crate) mod definition;
pub(crate) mod directory;
pub(crate) mod history;
mod image;
mod json_text;
pub mod model;
pub(crate) mod model_loop;
pub(crate) mod policy;
pub mod prompt;
pub(crate) mod recall;
pub mod rules;
mod secret_file;
pub(crate) mod stored;
pub mod tools;
pub(crate) mod values;

pub use definition::{Agent, Agents, Resume};
pub use history::HistoryMode;
pub use stored::ApiAgents;
