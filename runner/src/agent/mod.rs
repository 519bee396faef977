//! An agent: its model, tools and rules, and the loop in which the model proposes calls.

pub(crate) mod alias;
pub(crate) mod arguments;
pub mod attachment;
pub(crate) mod cure;
pub(crate) mod definition;
pub(crate) mod directory;
pub mod gateway;
pub(crate) mod history;
pub(crate) mod json_text;
pub mod model;
pub(crate) mod model_loop;
pub(crate) mod options;
pub(crate) mod policy;
pub mod prompt;
pub(crate) mod recall;
pub mod rules;
mod secret_file;
pub(crate) mod stored;
pub mod tools;
pub(crate) mod values;

pub use definition::{Agent, Agents, Compaction, Resume};
pub use history::HistoryMode;
pub use stored::ApiAgents;
