//! Tools, through real sockets and processes.

mod command;
mod config;
mod dialects;
mod http;
mod mcp_http;
mod mcp_stdio;
mod names;
mod outages;
mod schemas;
mod softening;
mod support;
mod targets;
