//! The manual's lists are complete.

use fermata_common::Reason;

use crate::support::*;

#[test]
fn every_error_reason_is_listed_with_its_code() {
    let page = include_str!("../../docs/errors.md");
    for reason in Reason::ALL {
        let start = format!("| `{}` |", reason.name());
        let row = page.lines().find_map(|line| line.strip_prefix(&start));
        let row = row.unwrap_or_else(|| panic!("docs/errors.md lacks {}", reason.name()));
        let code = row.split('`').nth(1).unwrap().replace('_', "");
        assert_eq!(code, format!("{:?}", reason.code()).to_uppercase(), "{}", reason.name());
    }
}

#[test]
fn every_server_flag_is_listed() {
    let page = include_str!("../../docs/cli.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Servers")).unwrap();
    for server in ["store", "runner", "dev"] {
        let help = String::from_utf8(fermata([server, "--help"]).output().unwrap().stdout).unwrap();
        assert_contains(&help, "--listen");
        let words = help.lines().filter_map(|line| line.split_whitespace().next());
        for flag in words.filter(|word| word.starts_with("--")) {
            let flag = flag.trim_end_matches(|c: char| !c.is_alphanumeric());
            let is_listed = [' ', '`'].iter().any(|end| table.contains(&format!("`{flag}{end}")));
            assert!(is_listed, "docs/cli.md lacks {server} {flag}");
        }
    }
}
