//! `fermata token`: mints a bearer token.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fermata_common::Role;
use fermata_common::auth::{self, Token};

#[derive(clap::Args)]
pub struct Args {
    /// The person or service. It is recorded with all that the token does.
    name: String,

    /// What the token may do. Repeat it, or separate roles with commas.
    #[arg(long = "role", env = "FERMATA_ROLE", value_name = "ROLE", required = true, value_delimiter = ',', value_parser = role())]
    roles: Vec<Role>,

    /// The token's tenant, or "*" to let each request pick one. Default: "default".
    #[arg(long, env = "FERMATA_TENANT")]
    tenant: Option<String>,

    /// Append the entry to this auth file, and print only the token.
    #[arg(long, env = "FERMATA_AUTH", value_name = "FILE")]
    auth: Option<PathBuf>,
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::name)).try_map(|name| {
        Role::ALL.into_iter().find(|role| role.name() == name).ok_or("no such role")
    })
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let secret = auth::mint_token();
    let entry = Token::new(&args.name, &secret, args.tenant.as_deref(), args.roles)?.to_toml();
    match &args.auth {
        Some(path) => {
            append(path, &entry).with_context(|| format!("cannot add to {}", path.display()))?;
            writeln!(io::stdout(), "{secret}")?;
            eprintln!("Added to {}. The token is not shown again.", path.display());
        }
        None => {
            write!(io::stdout(), "{secret}\n\n{entry}")?;
            eprintln!("\nPut the entry in your auth file. The token above it is not shown again.");
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Leaves the file as it was, unless it is valid with the entry.
fn append(path: &Path, entry: &str) -> anyhow::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    file.lock()?;
    auth::read_tokens(path)?;
    let length = file.metadata()?.len();
    let gap = if length == 0 { "" } else { "\n" };
    let mut add = || -> anyhow::Result<()> {
        file.write_all(format!("{gap}{entry}").as_bytes())?;
        auth::read_tokens(path)?;
        Ok(file.sync_all()?)
    };
    let added = add();
    if added.is_err() {
        file.set_len(length)?;
    }
    added
}
