//! `fermata init`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, ensure};
use fermata_common::toml_file::TomlFile;
use fermata_runner::config::Config;

const STARTER: &str = include_str!("starter.toml");
const DEFAULT_FILE: &str = "fermata.toml";
const LOCAL_URL: &str = "http://127.0.0.1:8080/v1";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. It must not exist yet.
    #[arg(long, env = "FERMATA_CONFIG", value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,

    /// The provider's API [default: by OPENAI_API_KEY or ANTHROPIC_API_KEY, else a local server].
    #[arg(long, env = "FERMATA_API", value_parser = ["openai", "openai-responses", "anthropic"])]
    api: Option<String>,

    /// The model's server, such as http://127.0.0.1:11434/v1 for Ollama.
    #[arg(long, env = "FERMATA_BASE_URL", value_name = "URL")]
    base_url: Option<String>,

    /// The provider's name for the model.
    #[arg(long, env = "FERMATA_MODEL", value_name = "NAME")]
    model: Option<String>,

    /// The name of the variable that holds the key. With --base-url, no key is sent without this.
    #[arg(long, env = "FERMATA_API_KEY_ENV", value_name = "VARIABLE")]
    api_key_env: Option<String>,
}

/// What a provider's own SDK would assume.
struct Provider {
    api: &'static str,
    key_variable: &'static str,
    url_variable: &'static str,
    model: &'static str,
}

const OPENAI: Provider = Provider {
    api: "openai",
    key_variable: "OPENAI_API_KEY",
    url_variable: "OPENAI_BASE_URL",
    model: "gpt-5.4-mini",
};
const ANTHROPIC: Provider = Provider {
    api: "anthropic",
    key_variable: "ANTHROPIC_API_KEY",
    url_variable: "ANTHROPIC_BASE_URL",
    model: "claude-sonnet-5-6",
};

/// The keys of `[models.main]`.
struct Choice {
    api: String,
    base_url: Option<String>,
    model: String,
    api_key_env: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let choice = choose(&args);
    let text = choice.starter()?;
    create(&args.config, &text)?;
    io::stdout().write_all(next_steps(&args.config, &choice).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn choose(args: &Args) -> Choice {
    let provider = match args.api.as_deref() {
        // A key that happens to be set must not go to a server that it was not made for.
        _ if args.base_url.is_some() => None,
        Some("anthropic") => Some(ANTHROPIC),
        Some(_) => Some(OPENAI),
        None => match &args.api_key_env {
            Some(name) if name.contains("ANTHROPIC") => Some(ANTHROPIC),
            Some(name) if name.contains("OPENAI") => Some(OPENAI),
            Some(_) => None,
            None => [OPENAI, ANTHROPIC].into_iter().find(|p| variable(p.key_variable).is_some()),
        },
    };
    let (api, base_url, model, key_variable) = match provider {
        Some(p) => (p.api, variable(p.url_variable), p.model, Some(p.key_variable.into())),
        None => ("openai", Some(LOCAL_URL.into()), "qwen3", None),
    };
    let base_url = args.base_url.clone().or(base_url);
    // OpenAI's newer models take tools only through Responses, which other servers may lack.
    let at_openai = base_url.as_deref().is_none_or(is_at_openai);
    let api = if api == "openai" && at_openai { "openai-responses" } else { api };
    Choice {
        api: args.api.clone().unwrap_or(api.into()),
        base_url,
        model: args.model.clone().unwrap_or(model.into()),
        api_key_env: args.api_key_env.clone().or(key_variable),
    }
}

fn is_at_openai(url: &str) -> bool {
    let host = url.split('/').nth(2).unwrap_or_default();
    host.ends_with(".openai.com")
}

impl Choice {
    /// The starter config, checked as if its key were set.
    fn starter(&self) -> anyhow::Result<String> {
        let is_name = |name: &String| {
            variable(name).is_some()
                || name.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        };
        ensure!(
            self.api_key_env.iter().all(is_name),
            "--api-key-env takes the name of a variable, such as OPENAI_API_KEY, not the key"
        );
        let keys = [
            ("api", Some(&self.api)),
            ("base_url", self.base_url.as_ref()),
            ("model", Some(&self.model)),
            ("api_key_env", self.api_key_env.as_ref()),
        ];
        // A JSON string is also a TOML string.
        let line = |(key, value): (&str, Option<&String>)| {
            Some(format!("{key} = {}", serde_json::Value::from(value?.as_str())))
        };
        let lines: Vec<String> = keys.into_iter().filter_map(line).collect();
        let text = STARTER.replace("@MODEL@", &lines.join("\n"));

        let env = |name: &str| (self.api_key_env.as_deref() == Some(name)).then(|| "key".into());
        Config::from_file(&TomlFile::from_text("", &text), Path::new("."), &env).map_err(
            |error| {
                let key = error.key.unwrap_or_default().replace("models.main.", "--");
                anyhow!("{}: {}", key.replace('_', "-"), error.message)
            },
        )?;
        Ok(text)
    }
}

fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    let created = fs::File::create_new(path);
    ensure!(
        !created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists),
        "{} exists and was left as it is; name another file with --config",
        path.display()
    );
    let mut file = created.with_context(cannot_write)?;
    // Half a file would stand in the way of the next try.
    (file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path))))
        .with_context(cannot_write)
}

fn next_steps(path: &Path, choice: &Choice) -> String {
    let Choice { model, base_url, api_key_env, .. } = choice;
    let file = path.display().to_string();
    let mut text = format!("Wrote {file}, which uses the model {model}");
    text += &match (api_key_env, base_url) {
        (Some(name), _) if variable(name).is_some() => format!(" with the key in {name}.\n"),
        (Some(name), _) => format!(". Set {name} to your key before you go on.\n"),
        (None, url) => format!(
            " at {}, with no key.\nStart that server, or edit [models.main] to use another.\n",
            url.as_deref().unwrap_or(LOCAL_URL)
        ),
    };
    let flag = match file.as_str() {
        DEFAULT_FILE => String::new(),
        _ => format!(" --config '{}'", file.replace('\'', r"'\''")),
    };
    text + &format!(
        "\nStart both services:\n  fermata dev{flag}\n\n\
         Then, in another terminal, ask for something that needs your approval:\n  \
         fermata run \"Save a note that says hello\"\n"
    )
}
