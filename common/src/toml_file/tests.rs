use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    agents: BTreeMap<String, Agent>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Agent {
    instructions: String,
    steps: Option<u32>,
    #[serde(default)]
    rules: Vec<Rule>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Allow,
    Deny,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    action: Action,
}

const TEXT: &str = r#"[agents.ops]
instructions = """
Café
東京"""
steps = 3

[[agents.ops.rules]]
action = "allow"

[[agents.ops.rules]]
action = "deny"
"#;

fn read(bytes: &[u8]) -> Result<Sample, FileError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mon café.toml");
    std::fs::write(&path, bytes).unwrap();
    TomlFile::read(&path)?.parse()
}

fn refusal(from: &str, to: &str) -> String {
    TomlFile::from_text("f.toml", TEXT.replace(from, to)).parse::<Sample>().unwrap_err().to_string()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let plain = read(TEXT.as_bytes()).unwrap();
    assert_eq!(plain.agents["ops"].instructions, "Café\n東京");
    for end in ["\n", "\r\n", "\r"] {
        for mark in ["", "\u{FEFF}"] {
            let text = format!("{mark}{}", TEXT.replace('\n', end));
            assert_eq!(read(text.as_bytes()).unwrap(), plain);
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
                match mark {
                    "" => assert!(read(&bytes).unwrap_err().message.ends_with("as UTF-8")),
                    _ => assert_eq!(read(&bytes).unwrap(), plain),
                }
            }
        }
    }
}

#[test]
fn what_cannot_be_read_names_the_cause() {
    let latin = read(b"[agents.ops]\ninstructions = \"Caf\xE9\"\n").unwrap_err();
    assert_eq!(latin.line, Some(2));
    let folder = tempfile::tempdir().unwrap();
    for (error, cause) in [
        (latin, "save the file as UTF-8"),
        (read(b"PK\x03\x04\0\0").unwrap_err(), "not UTF-8 text"),
        (read(b"\xFF\xFEa\0b").unwrap_err(), "not UTF-8 text"),
        (read(b"{\\rtf1").unwrap_err(), "rich text"),
        (read(&vec![b'#'; 9 << 20]).unwrap_err(), "8 MiB"),
        (TomlFile::read(folder.path()).unwrap_err(), "a folder"),
        (TomlFile::read(&folder.path().join("gone")).unwrap_err(), "no such file"),
    ] {
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_syntax_error_names_its_cause() {
    for (typed, cause) in [
        ("action = “deny”", "smart"),
        ("action\u{A0}= \"deny\"", "U+00A0"),
        (r#"action = "C:\Users\me""#, "single quotes"),
        ("// deny", "starts with #"),
        ("é = 1", "accents"),
    ] {
        let error = refusal("action = \"deny\"", typed);
        assert!(error.starts_with("f.toml:11: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn an_unclosed_string_is_reported_where_it_opens() {
    let error = refusal("東京\"\"\"", "");
    assert!(error.starts_with("f.toml:2: instructions: "), "{error}");
}

#[test]
fn a_mismatch_names_line_and_key() {
    assert_eq!(
        refusal("steps", "Step"),
        "f.toml:5: agents.ops.Step: unknown key; did you mean `steps`?"
    );
    assert_eq!(
        refusal("\"deny\"", "\"no\""),
        "f.toml:11: agents.ops.rules[1].action: unknown value; expected `allow` or `deny`"
    );
    assert_eq!(
        refusal("action = \"deny\"", ""),
        "f.toml:10: agents.ops.rules[1]: the key `action` is missing"
    );
    assert!(refusal("agents.ops", "agents.v1.5").contains("holds a dot"));
    assert_eq!(refusal(TEXT, ""), "f.toml: the key `agents` is missing");
}

#[test]
fn a_later_error_finds_its_line() {
    let file = TomlFile::from_text("f.toml", TEXT);
    let at = |path: &[&str]| file.error_at(path, "no").to_string();
    assert_eq!(
        at(&["agents", "ops", "rules", "1", "action"]),
        "f.toml:11: agents.ops.rules[1].action: no"
    );
    assert_eq!(at(&["agents", "ops", "a b"]), "f.toml:1: agents.ops.\"a b\": no");
    assert_eq!(at(&[]), "f.toml: no");
}

#[test]
fn a_pasted_secret_is_never_shown() {
    let secret = "ghp_4bC9x7Qm2LrT8vWz1KdP";
    let file = TomlFile::from_text("f.toml", format!("key_env = \"{secret}\""));
    for error in [
        refusal("3", "\"hunter2\""),
        refusal("3", "hunter2"),
        refusal("deny", "hunter2"),
        refusal("steps = 3", "api_key = \"hunter2\""),
        refusal("steps", secret),
        file.error_at(&["key_env"], format!("{secret} is not set")).to_string(),
    ] {
        assert!(!error.contains("hunter2") && !error.contains("4bC9"), "{error}");
    }
}
