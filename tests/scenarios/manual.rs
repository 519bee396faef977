//! The manual's lists are complete, and its links lead somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fermata_common::Reason;
use fermata_session::Cause;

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
fn every_reason_for_a_failed_run_is_explained() {
    let page = include_str!("../../docs/runs.md");
    for name in Cause::NAMES {
        assert!(page.contains(&format!("`{name}`")), "docs/runs.md lacks {name}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = vec![root.join("README.md"), root.join("CONTRIBUTING.md")];
    ["docs", "examples"].iter().for_each(|folder| find_pages(&root.join(folder), &mut pages));
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(heading.is_empty() || has_heading(&target, heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(pages.len() > 20 && broken.is_empty(), "{broken:#?}");
}

fn find_pages(folder: &Path, pages: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        } else if path.is_dir() && !path.ends_with("node_modules") {
            find_pages(&path, pages);
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).any(|line| {
        let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
    })
}
