//! Tools, through real sockets and processes.

mod command;
mod config;
mod http;
mod mcp_http;
mod mcp_stdio;
mod names;
mod schemas;
mod support;
