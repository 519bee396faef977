//! `fermata init` and `fermata check`, through the real executable.

use std::{fs, process::Command};

use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Standard output on success, and standard error on failure.
    fn fermata(&self, args: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
        let output = Command::new(env!("CARGO_BIN_EXE_fermata"))
            .args(args)
            .current_dir(&self.0)
            .env_clear()
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("{output:?}"),
        }
    }

    fn config(&self) -> String {
        fs::read_to_string(self.0.path().join("fermata.toml")).unwrap()
    }

    fn save(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("fermata.toml"), bytes).unwrap();
    }
}

/// The keys of `[models.main]` in a starter config that `check` accepts.
fn model_keys(flags: &[&str], variables: &[(&str, &str)]) -> String {
    let folder = Folder::new();
    let said = folder.fermata(&[&["init"], flags].concat(), variables).unwrap();
    assert!(said.contains("fermata dev"), "{said}");
    let summary = folder.fermata(&["check"], variables).unwrap();
    assert!(summary.contains("ask   save_note"), "{summary}");

    let config = folder.config();
    assert!(!format!("{said}{summary}{config}").contains("hush"));
    let keys = config.lines().filter(|line| !line.starts_with('#')).skip(2);
    keys.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
}

#[test]
fn init_chooses_a_model_by_the_environment() {
    assert_eq!(
        model_keys(&[], &[("OPENAI_API_KEY", "")]),
        r#"api = "openai"; base_url = "http://127.0.0.1:8080/v1"; model = "qwen3""#
    );
    assert_eq!(
        model_keys(&["--model", "m"], &[("OPENAI_API_KEY", "hush")]),
        r#"api = "openai-responses"; model = "m"; api_key_env = "OPENAI_API_KEY""#
    );
    for (url, api) in
        [("https://eu.api.openai.com/v1", "openai-responses"), ("http://127.0.0.1:9/v1", "openai")]
    {
        let keys = model_keys(&[], &[("OPENAI_API_KEY", "hush"), ("OPENAI_BASE_URL", url)]);
        assert!(keys.starts_with(&format!("api = \"{api}\";")), "{keys}");
    }
    assert_eq!(
        model_keys(&[], &[("ANTHROPIC_API_KEY", "hush"), ("FERMATA_MODEL", "m")]),
        r#"api = "anthropic"; model = "m"; api_key_env = "ANTHROPIC_API_KEY""#
    );
}

#[test]
fn init_sends_a_key_only_where_it_belongs() {
    let (url, key) = ("http://127.0.0.1:9/v1", ("OPENAI_API_KEY", "hush"));
    assert_eq!(
        model_keys(&["--base-url", url, "--model", "a \"b\"\n[c]"], &[key]),
        format!(r#"api = "openai"; base_url = "{url}"; model = "a \"b\"\n[c]""#)
    );
    let keys = model_keys(&[], &[key, ("OPENAI_BASE_URL", url)]);
    assert!(keys.contains(url) && keys.contains(key.0), "{keys}");
}

#[test]
fn init_never_overwrites() {
    let folder = Folder::new();
    folder.save("mine");
    assert!(folder.fermata(&["init"], &[]).unwrap_err().contains("fermata.toml exists"));
    assert_eq!(folder.config(), "mine");
}

#[test]
fn init_writes_nothing_for_a_bad_flag() {
    let folder = Folder::new();
    for (flag, value) in [("--base-url", "localhost:1"), ("--api-key-env", "hush"), ("--model", "")]
    {
        let error = folder.fermata(&["init", flag, value], &[]).unwrap_err();
        assert!(error.contains(flag) && !error.contains("hush"), "{error}");
    }
    let error = folder.fermata(&["check"], &[]).unwrap_err();
    assert!(error.contains("no such file; `fermata init`"), "{error}");
}

#[test]
fn a_path_may_hold_spaces_and_accents() {
    let (folder, path) = (Folder::new(), "mes réglages/café 1.toml");
    let said = folder.fermata(&["init", "--config", path], &[]).unwrap();
    assert!(said.contains(&format!("fermata dev --config '{path}'")), "{said}");
    let summary = folder.fermata(&["check"], &[("FERMATA_CONFIG", path)]).unwrap();
    assert!(summary.starts_with(&format!("{path} is valid.")), "{summary}");
}

#[test]
fn check_reads_a_file_saved_by_notepad() {
    let folder = Folder::new();
    folder.fermata(&["init"], &[]).unwrap();
    let text = folder.config().replace("saving a note", "déjà vu");
    folder.save(&text);
    let plain = folder.fermata(&["check"], &[]).unwrap();
    assert!(plain.contains("déjà vu"), "{plain}");

    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        folder.save(bytes);
        assert_eq!(folder.fermata(&["check"], &[]).unwrap(), plain);
    }
}

#[test]
fn check_names_the_file_line_and_key_of_a_mistake() {
    let folder = Folder::new();
    folder.fermata(&["init", "--api", "anthropic"], &[]).unwrap();
    let good = folder.config();
    let line_of = |text: &str| good.lines().position(|line| line.starts_with(text)).unwrap() + 1;

    let error = folder.fermata(&["check"], &[]).unwrap_err();
    let place = format!("fermata.toml:{}: models.main.api_key_env: ", line_of("api_key_env"));
    assert!(error.contains(&place) && error.contains("ANTHROPIC_API_KEY"), "{error}");

    let key = [("ANTHROPIC_API_KEY", "hush")];
    folder.save(good.replace("tool = \"save_note\"", "tool = \"save_notes\""));
    let error = folder.fermata(&["check"], &key).unwrap_err();
    let place = format!("fermata.toml:{}: agents.assistant.rules[0].tool: ", line_of("tool ="));
    assert!(error.contains(&place), "{error}");

    folder.save(format!("{good}quorum = 2"));
    assert!(folder.fermata(&["check"], &key).unwrap().contains("needs a runner with --auth"));
}

const SHOP: &str = r#"[models.main]
api = "openai"
base_url = "http://127.0.0.1:8080/v1"
model = "small"
[mcp.files]
command = ["sh"]
[tools.refund]
command = ["cat"]
parameters = { type = "object", properties = { amount = { type = "number" } } }
[agents.shop]
model = "main"
tools = ["refund", "files.*"]
rules = [
  { tool = "refund", when = "args.amount > 50", action = "deny" },
  { tool = "*", when = "args.path == '/'", action = "deny" },
]
"#;

#[test]
fn check_warns_of_likely_mistakes_and_still_succeeds() {
    let folder = Folder::new();
    let warnings = |config: &str| {
        folder.save(config);
        let said = folder.fermata(&["check"], &[]).unwrap();
        said.lines().filter(|line| line.starts_with("warning: ")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(warnings(SHOP), "");
    for (right, wrong, line, warning) in [
        ("args.amount", "args.amout", 14, "did you mean `amount`?"),
        ("> 50", "> '50'", 14, "do not go together"),
        ("\"cat\"", "\"no-such-program\"", 8, "no program \"no-such-program\""),
        ("\"cat\"", "\"./fermata.toml\"", 8, "not executable"),
        ("[\"sh\"]", "[\"sh\"]\nenv.PATH = 'bin'", 6, "no program \"sh\""),
        ("[\"sh\"]", "[\"sh\"]\ncwd = 'nowhere'", 7, "no such folder"),
    ] {
        let said = warnings(&SHOP.replace(right, wrong));
        assert!(
            said.contains(&format!("fermata.toml:{line}: ")) && said.contains(warning),
            "{said}"
        );
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}

#[test]
fn the_conditions_of_the_shipped_configs_draw_no_warning() {
    for dir in ["examples/git-assistant", "examples/refund-desk", "deploy/config"] {
        let dir = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(dir);
        let file = fermata_common::toml_file::TomlFile::read(&dir.join("fermata.toml")).unwrap();
        let config =
            fermata_runner::config::Config::from_file(&file, &dir, &|_| Some("1000".into()));
        for warning in config.unwrap().warnings() {
            assert!(warning.message.contains("on the PATH"), "{warning}");
        }
    }
}

#[test]
fn a_capital_m_is_refused_in_every_duration() {
    let folder = Folder::new();
    for (table, key) in [
        ("[models.main]", "retry_for"),
        ("[mcp.files]", "timeout"),
        ("[mcp.files]", "start_timeout"),
        ("[mcp.files]", "tools.read.timeout"),
        ("[tools.refund]", "timeout"),
        ("[agents.shop]", "max_working_time"),
    ] {
        folder.save(SHOP.replace(table, &format!("{table}\n{key} = '1h 5M'")));
        let refusal = folder.fermata(&["check"], &[]).unwrap_err();
        assert!(refusal.contains(key) && refusal.contains("m for minutes"), "{refusal}");
    }
    for flag in [
        "runner --lease-ttl",
        "runner --drain-timeout",
        "store --retain-idle",
        "sessions list --older-than",
        "sessions list --newer-than",
        "approvals list --timeout",
    ] {
        let mut fermata = Command::new(env!("CARGO_BIN_EXE_fermata"));
        // With --help, nothing starts if the value is taken.
        let output = fermata.args(flag.split(' ')).args(["5M", "--help"]).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("m for minutes"),
            "{flag}: {output:?}"
        );
    }
}
