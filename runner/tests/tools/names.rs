use std::collections::HashMap;

use fermata_proto::ClientTool;
use fermata_runner::tools::{IfUnknown, Runs, Tool, Toolset, alias};

use crate::support::*;

pub fn assert_valid(alias: &str) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    assert!((1..=64).contains(&alias.len()) && alias.chars().all(allowed), "{alias:?}");
}

fn set(names: &[&str]) -> Toolset {
    let tool = |&name: &&str| {
        Tool::new(name, "", "", "", IfUnknown::Report, Runs::AtClient { timeout: None })
    };
    Toolset::new(names.iter().map(tool).collect::<Result<_, _>>().unwrap())
}

fn offer(names: &[&str]) -> Vec<ClientTool> {
    names.iter().map(|&name| ClientTool { name: name.into(), ..Default::default() }).collect()
}

#[test]
fn aliases_are_readable_and_stay_the_same() {
    assert_eq!(alias("deploy"), "deploy");
    assert_eq!(alias("files.read_text_file"), "files__read_text_file");
    assert_eq!(alias(""), "_e3b0c44298fc");
}

#[test]
fn names_that_need_an_alias_never_share_one() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut seen = HashMap::new();
    for _ in 0..20_000 {
        let mut name = "x".repeat(random.choice([0, 0, 58, 128]).unwrap());
        name.extend((0..random.usize(..7)).filter_map(|_| random.choice(['a', '_', '.', 'é'])));
        let alias = alias(&name).into_owned();
        assert_valid(&alias);
        if alias != name {
            assert_eq!(*seen.entry(alias).or_insert(name.clone()), name);
        }
    }
}

#[test]
fn a_name_that_is_another_tools_alias_keeps_its_own_calls() {
    for tools in [set(&["a.b", "a_b", "a__b"]), set(&["a__b", "a_b", "a.b"])] {
        assert_eq!(tools.resolve("a__b").unwrap().name, "a__b");
        for tool in tools.iter() {
            assert_eq!(tools.resolve(&tool.spec.alias).unwrap().name, tool.name);
            assert_eq!(tools.resolve(&tool.name).unwrap().name, tool.name);
        }
    }
}

#[test]
fn a_client_tool_shadows_nothing() {
    let tools =
        set(&["deploy", "a.b"]).with_client_tools(&offer(&["deploy", "a__b", "pick"])).unwrap();
    let names: Vec<_> = tools.iter().map(|tool| (&*tool.name, &*tool.rule_name)).collect();
    assert_eq!(names, [("deploy", "deploy"), ("a.b", "a.b"), ("pick", "client.pick")]);

    let bench = Bench::new("tools.deploy.client = true\nmcp.files.command = ['x']");
    let source = bench.catalog.source(&["*".into()]).unwrap();
    for name in ["deploy", "read_result", "files.x", "files__x"] {
        assert!(source.reserves(name), "{name}");
    }
    assert!(!source.reserves("files_x"));
}

#[test]
fn bad_client_tools_are_refused() {
    for (names, why) in [
        (&[""][..], "a name is"),
        (&["a b"], "a name is"),
        (&["a", "a"], "listed twice"),
        (&["a.b", "a__b"], "cannot tell it from"),
        (&["a"; 129], "too many"),
    ] {
        assert_has(&set(&[]).with_client_tools(&offer(names)).err().unwrap(), why);
    }
}

#[test]
fn one_requests_tools_share_a_limit_on_patterns() {
    let mut offered = offer(&["a", "b"]);
    for tool in &mut offered {
        let patterns = vec![serde_json::json!({ "pattern": "x" }); 200];
        tool.parameters_json = serde_json::json!({ "allOf": patterns }).to_string();
    }
    assert!(set(&[]).with_client_tools(&offered[..1]).is_ok());
    assert_has(&set(&[]).with_client_tools(&offered).err().unwrap(), "more than 256 patterns");
}
