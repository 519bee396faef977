//! Rules for the whole command line, checked by walking it, so that a new flag cannot skip them.

use std::collections::HashMap;

use clap::{Arg, Command, CommandFactory};

use crate::Cli;

fn commands(parent: &Command, path: &str) -> Vec<(String, Command)> {
    let mut all = vec![(path.to_owned(), parent.clone())];
    for command in parent.get_subcommands() {
        all.extend(commands(command, &format!("{path} {}", command.get_name())));
    }
    all
}

/// Each flag, with its command and its variable.
fn flags() -> Vec<(String, Arg, String)> {
    let mut flags = Vec::new();
    for (path, command) in commands(&Cli::command(), "fermata") {
        for flag in command.get_arguments().filter(|arg| !arg.is_positional()) {
            let variable = flag.get_env().unwrap_or_default().to_string_lossy().into_owned();
            flags.push((path.clone(), flag.clone(), variable));
        }
    }
    flags
}

#[test]
fn the_command_line_is_consistent() {
    crate::lenient_switches(Cli::command()).debug_assert();
}

#[test]
fn every_flag_has_a_variable_and_help() {
    for (path, flag, variable) in flags() {
        assert!(variable.starts_with("FERMATA_"), "{path} {} has no variable", flag.get_id());
        assert!(flag.get_help().is_some(), "{path} {} has no help", flag.get_id());
    }
}

#[test]
fn help_shows_no_secret() {
    for (path, flag, variable) in flags() {
        let is_token = variable.ends_with("_TOKEN") && !variable.ends_with("_PAGE_TOKEN");
        if is_token || variable.contains("DATABASE_URL") || variable.contains("SECRET") {
            assert!(flag.is_hide_env_values_set(), "{path} shows {variable}");
        }
    }
}

#[test]
fn a_clients_variable_means_one_thing_to_every_command() {
    // Described in other words by each command, and the same thing to all.
    let shared = ["FERMATA_STORE", "FERMATA_TENANT"];
    let clients = [
        "run",
        "approvals",
        "sessions",
        "runs",
        "agents",
        "schedules",
        "usage",
        "stats",
        "backup",
        "restore",
        "demo",
    ];
    let is_client = |path: &str| path.split(' ').nth(1).is_some_and(|name| clients.contains(&name));
    let (of_clients, others): (Vec<_>, Vec<_>) =
        flags().into_iter().partition(|(path, ..)| is_client(path));
    let meanings: HashMap<_, _> =
        of_clients.iter().map(|(_, flag, variable)| (variable, flag.get_help())).collect();
    for (path, flag, variable) in of_clients.iter().chain(&others) {
        if let Some(meaning) = meanings.get(variable).filter(|_| !shared.contains(&&**variable)) {
            assert_eq!(flag.get_help(), *meaning, "{variable} means something else to {path}");
        }
    }
}
