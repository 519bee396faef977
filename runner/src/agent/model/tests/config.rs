use super::*;
use crate::agent::model::quirks::Quirks;
use fermata_common::http_client::is_loopback;

#[test]
fn a_mistake_names_its_key() {
    for (line, words) in [
        ("api_key_env = 'ABSENT'", "ABSENT is not set"),
        ("api_key_env = 'BLANK'", "BLANK is empty"),
        ("api_key_env = 'TWO_LINES'", "cannot go in a header"),
        ("api_key_env = 'sk-hunter2'", "not its value"),
        ("base_url = 'localhost:8080'", "must begin with http"),
        ("base_url = '/v1'", "not a URL"),
        ("base_url = 'https://me:hunter2@example.com'", "credentials"),
        ("headers = { 'a b' = 'c' }", "no header name"),
        ("headers = { a = \"b\\nc\" }", "cannot go in a header"),
        ("headers = { content-length = '1' }", "set by the runner"),
        ("headers_env = { a = 'ABSENT' }", "ABSENT is not set"),
        ("extra_body = { stream = false }", "set by the runner"),
        ("extra_body = { top_p = nan }", "no number"),
        ("temperature = -1", "0 or more"),
        ("max_output_tokens = 0", "at least 1"),
        ("timeout = '0s'", "more than zero"),
        ("prompt_caching = true", "only to api"),
    ] {
        let (key, message) = build(&format!("model = 'm'\n{line}")).err().unwrap();
        assert!(line.starts_with(&format!("{key} =")), "{line}: {key}");
        assert!(message.contains(words) && !message.contains("hunter2"), "{line}: {message}");
    }
}

#[test]
fn unknown_keys_and_bad_durations_are_refused() {
    let parse = |line| toml::from_str::<ModelConfig>(&format!("model = 'm'\n{line}"));
    for line in ["api_key = 'k'", "api = 'other'", "timeout = 'soon'", "retry_for = '900years'"] {
        assert!(parse(line).is_err(), "{line}");
    }
    assert!(parse("retry_for = '365d'").is_ok() && parse("retry_for = '366d'").is_err());
    assert_eq!(parse("retry_for = '2m'").unwrap().retry_for, Some(Duration::from_secs(120)));
}

#[test]
fn the_source_tells_providers_apart_but_not_local_ports() {
    assert_eq!(build("model = 'm'").unwrap().source(), "openai/m@api.openai.com");
    assert_eq!(model(Api::Anthropic, "http://localhost:1", "").source(), "anthropic/m");
}

#[test]
fn hosts_are_recognised_by_whole_labels() {
    assert!(Quirks::of("team.openai.azure.com", "m").max_completion_tokens);
    assert_eq!(Quirks::of("notopenai.com", "m"), Quirks::default());
    for (host, local) in [("127.0.0.2", true), ("[::1]", true), ("localhost.example.com", false)] {
        assert_eq!(is_loopback(&format!("http://{host}").parse().unwrap()), local, "{host}");
    }
}

#[test]
fn the_manuals_snippets_are_valid() {
    #[derive(serde::Deserialize)]
    struct File {
        models: std::collections::BTreeMap<String, ModelConfig>,
    }
    let manual = include_str!("../../../../../docs/models.md");
    let snippets: Vec<_> = manual.split("```toml\n").skip(1).collect();
    assert!(!snippets.is_empty());
    for snippet in snippets {
        let file: File = toml::from_str(snippet.split("```").next().unwrap()).unwrap();
        for (name, config) in file.models {
            assert_eq!(config.build(".".as_ref(), &|_| Some(KEY.into())).err(), None, "{name}");
        }
    }
}
