//! Keeps a tool's credentials out of what it returns.

use std::{cmp::Reverse, sync::Arc};

use parking_lot::Mutex;

const REDACTED: &str = "[redacted]";

/// A shorter value would match all over ordinary text.
const SHORTEST_CREDENTIAL: usize = 4;
/// From this length, a value that may or may not be a secret is hidden.
const LIKELY_SECRET: usize = 8;
/// Enough for a few headers over a few rotations.
const ROTATED_VALUES: usize = 64;
/// A longer run of letters is no word.
const LONGEST_WORD: usize = 15;

/// What makes a `key` a secret one.
const KINDS_OF_KEY: &str = "api access secret subscription private auth license master encryption";
/// How the names of credentials end.
const CREDENTIALS: &str =
    "apikey accesskey secretkey subscriptionkey secret password signature authorization";
/// The last words of names whose values are settings, as in `AWS_REGION`.
const SETTING_NAMES: &str =
    "dir env environment host level locale mode namespace profile region stage version zone";
/// Values that are no secret under any name.
const SETTINGS: &str =
    "true false none null auto basic bearer default enabled disabled optional required";
const STAGES: &str = "dev development test testing qa uat sandbox preview stage staging preprod prod production live";

/// What the name of a header, query parameter or variable says of its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Secrecy {
    Credential,
    /// Such as `key`, `oauth` or `X-Functions-Key`: a setting, or perhaps a secret.
    Unsure,
    Plain,
}

impl Secrecy {
    pub fn of(name: &str, value: &str) -> Self {
        let name = name.to_ascii_lowercase().replace(['-', '_'], "");
        let ends_in = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
        // `token=USDC` names a thing.
        let is_generated = value.len() >= LIKELY_SECRET && value.contains(char::is_numeric);
        if ends_in(CREDENTIALS) || (ends_in("token") && is_generated) {
            Self::Credential
        } else if ends_in("key token auth sig") {
            Self::Unsure
        } else {
            Self::Plain
        }
    }
}

/// The words in `value` that name a stage of deployment.
pub(super) fn stages_in(value: &str) -> Vec<&str> {
    let words = words(value).map(|word| word.trim_end_matches(char::is_numeric));
    words.filter(|word| is_among(STAGES, word)).collect()
}

/// Such as `true` or `production-eu`.
fn is_setting(value: &str) -> bool {
    let is_known = |word| is_among(SETTINGS, word) || is_among(STAGES, word);
    words(value).any(is_known) && words(value).all(|word| is_known(word) || word.len() <= 2)
}

/// Such as `AWS_REGION`, but neither `DB_PASSWORD_STAGE` nor a `REDIS_HOST` with a password in it.
fn names_setting(variable: &str, value: &str) -> bool {
    words(variable).last().is_some_and(|word| is_among(SETTING_NAMES, word))
        && words(variable).all(|word| Secrecy::of(word, value) == Secrecy::Plain)
        && !value.contains('@')
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

#[derive(Clone, Default)]
pub(super) struct Secrets {
    /// Longest first, since one may contain another.
    values: Vec<String>,
    /// The latest that were read from files, oldest first.
    rotated: Arc<Mutex<Vec<String>>>,
}

impl Secrets {
    /// A value that is written in the config.
    pub fn add_literal(&mut self, name: &str, value: &str) {
        let is_mixed = value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
        let is_generated = is_mixed || words(value).any(|word| word.len() > LONGEST_WORD);
        // Such as `sort_key`, `PROJECT_KEY` or `MAIL_SIGNATURE`.
        let is_everyday = words(name).skip(1).last().is_some_and(|word| {
            is_among("key signature", word) && !words(name).any(|it| is_among(KINDS_OF_KEY, it))
        });
        let is_secret = match Secrecy::of(name, value) {
            Secrecy::Plain => false,
            _ if is_everyday => is_generated,
            Secrecy::Credential => true,
            Secrecy::Unsure => is_generated || value.len() >= LIKELY_SECRET,
        };
        if is_secret {
            self.add_header(value);
        }
    }

    /// The value of one of the runner's variables, which a header gets.
    pub fn add_header_variable(&mut self, header: &str, variable: &str, value: &str) {
        if !(names_setting(variable, value) && Secrecy::of(header, value) == Secrecy::Plain) {
            self.add_header(value);
        }
    }

    /// The value of one of the runner's variables, which a program gets.
    pub fn add_variable(&mut self, variable: &str, value: &str) {
        self.add_literal(variable, value);
        if value.len() >= LIKELY_SECRET && !names_setting(variable, value) {
            self.add(value);
        }
    }

    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < SHORTEST_CREDENTIAL || is_setting(secret) {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        for form in [secret, in_json, &in_json.replace('/', "\\/")] {
            if !self.values.iter().any(|known| known == form) {
                self.values.push(form.to_owned());
            }
        }
        self.values.sort_by_key(|value| Reverse(value.len()));
    }

    /// A header's value, and the token in it if it reads `Bearer TOKEN` or the like.
    pub fn add_header(&mut self, value: &str) {
        self.add(value);
        if let Some((_scheme, token)) = value.trim().split_once(' ') {
            self.add(token);
        }
    }

    pub fn note_rotated(&self, read: Self) {
        let mut rotated = self.rotated.lock();
        rotated.retain(|known| !read.values.contains(known));
        rotated.extend(read.values);
        let surplus = rotated.len().saturating_sub(ROTATED_VALUES);
        rotated.drain(..surplus);
    }

    pub fn scrub(&self, mut text: String) -> String {
        let rotated = self.rotated.lock().clone();
        for secret in rotated.iter().chain(&self.values) {
            if text.contains(secret) {
                text = text.replace(secret, REDACTED);
            }
        }
        text
    }
}
