//! Scenarios against the real executable. Each is named for the promise that it holds Fermata to.

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod approvals;
mod approvers;
mod back_office;
mod backup;
mod busy;
mod chaos;
mod cli;
mod clients;
mod continuation;
mod crashes;
mod cures;
mod damage;
mod demo;
mod deploy;
mod endings;
mod erasure;
mod exposure;
mod fixtures;
mod fleet;
mod gateways;
mod harness;
mod history;
mod lifecycle;
mod limits;
mod manual;
mod observability;
mod ops;
mod ops_crashes;
mod outside_view;
#[cfg(target_os = "linux")]
mod overload;
mod page;
mod page_in_browser;
mod providers;
mod real_model;
mod repairs;
mod replay;
mod requests;
mod resuming;
mod rules;
mod schemas;
mod serving;
mod streams;
mod tls;
mod tool_kinds;
mod tool_order;
mod tool_outages;
mod tool_targets;
mod upgrades;
mod webhook;
