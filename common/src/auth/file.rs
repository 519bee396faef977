//! The auth file and its entries.

use std::path::Path;

use serde::Deserialize;

use super::{oidc, random_hex};
use crate::toml_file::TomlFile;
use crate::{DEFAULT_TENANT, Error, Result, Role, limits};

/// One entry of the auth file. It holds a digest, never the token itself.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub(super) name: String,
    pub(super) sha256: String,
    #[serde(default = "default_tenant")]
    pub(super) tenant: String,
    pub(super) roles: Vec<Role>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuthFile {
    #[serde(default)]
    pub tokens: Vec<Token>,
    pub oidc: Option<oidc::Config>,
}

fn default_tenant() -> String {
    DEFAULT_TENANT.to_owned()
}

/// A new secret of 256 random bits. The prefix lets secret scanners find one that leaked.
pub fn mint_token() -> String {
    format!("fermata_{}", random_hex())
}

pub fn read_tokens(path: &Path) -> Result<Vec<Token>> {
    Ok(read(path)?.tokens)
}

pub(super) fn read(path: &Path) -> Result<AuthFile> {
    let file = TomlFile::read(path).map_err(invalid)?;
    let AuthFile { tokens: written, oidc } = file.parse().map_err(invalid)?;
    oidc.iter().try_for_each(oidc::Config::check).map_err(|(keys, why)| {
        invalid(file.error_at(&[vec!["oidc".to_owned()], keys].concat(), why))
    })?;
    let mut tokens: Vec<Token> = Vec::new();
    for (index, token) in written.into_iter().enumerate() {
        let at = |key: &str, why: String| {
            invalid(file.error_at(&["tokens", &index.to_string(), key], why))
        };
        let token = token.checked().map_err(|(key, error)| at(key, error.message))?;
        if let Some(twin) = tokens.iter().find(|other| other.sha256 == token.sha256) {
            return Err(at("sha256", format!("this token is listed already, as {:?}", twin.name)));
        }
        tokens.push(token);
    }
    Ok(AuthFile { tokens, oidc })
}

fn invalid(error: impl ToString) -> Error {
    Error::invalid(error.to_string())
}

impl Token {
    pub fn new(name: &str, secret: &str, tenant: Option<&str>, roles: Vec<Role>) -> Result<Self> {
        let token = Self {
            name: name.to_owned(),
            sha256: crate::digest(secret.as_bytes()),
            tenant: tenant.map_or_else(default_tenant, str::to_owned),
            roles,
        };
        token.checked().map_err(|(_, error)| error)
    }

    /// The entry as it stands in the file.
    pub fn to_toml(&self) -> String {
        let roles: Vec<_> = self.roles.iter().map(|role| role.name()).collect();
        format!(
            "[[tokens]]\nname = {}\nsha256 = \"{}\"\ntenant = {}\nroles = {}\n",
            toml::Value::from(self.name.as_str()),
            self.sha256,
            toml::Value::from(self.tenant.as_str()),
            toml::Value::from(roles),
        )
    }

    /// In a normal form, so that a mere respelling revokes nothing; or the key at fault.
    fn checked(mut self) -> Result<Self, (&'static str, Error)> {
        limits::check_id("the name", &self.name).map_err(|error| ("name", error))?;
        limits::check_id("the tenant", &self.tenant).map_err(|error| ("tenant", error))?;
        if self.sha256.len() != 64 || !self.sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let why = "this must be the token's SHA-256 digest, in 64 hex digits; `fermata token` makes one";
            return Err(("sha256", Error::invalid(why)));
        }
        if self.roles.is_empty() {
            return Err(("roles", Error::invalid("a token needs at least one role")));
        }
        self.sha256.make_ascii_lowercase();
        self.roles = Role::ALL.into_iter().filter(|role| self.roles.contains(role)).collect();
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Token>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my tokens.toml");
        std::fs::write(&path, text).unwrap();
        read_tokens(&path)
    }

    #[test]
    fn an_entry_reads_back_however_it_was_saved() {
        let token = Token::new("Zoë \"Z\" \\", "s", None, vec![Role::Admin, Role::Caller]).unwrap();
        let saved = format!("\u{feff}{}", token.to_toml())
            .replace('\n', "\r\n")
            .replace(&token.sha256, &token.sha256.to_uppercase());
        assert_eq!(read(&saved).unwrap(), [token]);
    }

    #[test]
    fn a_mistake_names_the_file_and_the_line_and_no_secret() {
        let token = Token::new("lead", "s", None, vec![Role::Caller]).unwrap();
        let good = token.to_toml();
        for (text, line, cause) in [
            (good.replace(&token.sha256, "fermata_pasted"), 3, "64 hex digits"),
            (good.replace("sha256 = ", "token = \"fermata_pasted\"\nsha256 = "), 3, "token"),
            (good.replace("caller", "root"), 5, "`approver`"),
            (good.replace("\"caller\"", ""), 5, "at least one role"),
            (good.replace("lead", ""), 2, "name"),
            (good.repeat(2), 8, "listed already"),
        ] {
            let message = read(&text).unwrap_err().message;
            assert!(message.contains(&format!("my tokens.toml:{line}")), "{message}");
            assert!(message.contains(cause) && !message.contains("pasted"), "{message}");
        }
    }
}
