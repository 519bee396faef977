//! A TOML file as people save it, and errors that name its line and key.
//!
//! An error never quotes a line of the file, since a secret may have been pasted there.

mod explain;
#[cfg(test)]
mod tests;

use std::{fmt, fs::File, io, io::Read, path::Path};

pub use explain::nearest;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

const FILE_BYTES: u64 = 8 * 1024 * 1024;

pub struct TomlFile {
    name: String,
    /// Without a byte order mark, and with `\n` between lines.
    text: String,
}

/// Reads as `fermata.toml:12: agents.ops.rules[2].tool: what is wrong`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub file: String,
    /// From 1.
    pub line: Option<usize>,
    pub key: Option<String>,
    pub message: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let name = path.display().to_string();
        let refuse = |line, message| FileError { file: name.clone(), line, key: None, message };
        let bytes = read_bounded(path).map_err(|error| refuse(None, describe(&error)))?;
        // This honours a byte order mark. A guess at a code page could change a name in a rule.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed || text.contains('\0') {
            let valid = &bytes[..encoding_rs::Encoding::utf8_valid_up_to(&bytes)];
            let line =
                1 + valid.iter().take_while(|it| **it != 0).filter(|it| **it == b'\n').count();
            return Err(refuse(
                Some(line),
                "this is not UTF-8 text; save the file as UTF-8".into(),
            ));
        }
        Ok(Self::from_text(&name, text))
    }

    /// `name` stands for the file in errors.
    pub fn from_text(name: impl Into<String>, text: impl AsRef<str>) -> Self {
        let text = text.as_ref().trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
        let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        let parser = toml::Deserializer::parse(&self.text).map_err(|it| self.syntax_error(&it))?;
        serde_path_to_error::deserialize(parser).map_err(|error| {
            let steps = error.path().iter().filter_map(|segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                // The parser gives a date to serde as a table with such a key.
                Segment::Map { key } if key.starts_with("$__toml") => None,
                Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
                Segment::Unknown => None,
            });
            self.error_at(&steps.collect::<Vec<_>>(), explain::mismatch(error.inner().message()))
        })
    }

    /// An error about the key at `path`, in which a number counts the items of an array from 0. If the
    /// file lacks that key, the line is that of the nearest table around it.
    pub fn error_at(&self, path: &[impl AsRef<str>], message: impl fmt::Display) -> FileError {
        let path: Vec<String> = path.iter().map(|step| step.as_ref().to_owned()).collect();
        let root =
            DeValue::Table(DeTable::parse(&self.text).map(Spanned::into_inner).unwrap_or_default());
        let offset = descend(&root, &path).last().map(|value| value.span().start);
        self.error(offset, render(&root, &path), message.to_string())
    }

    fn syntax_error(&self, error: &toml::de::Error) -> FileError {
        let mut offset = error.span().map(|span| span.start);
        // The parser notices an unclosed string only at the end of the file.
        if error.message().contains("multi-line") && offset >= Some(self.text.trim_end().len()) {
            let quotes = if error.message().contains("literal") { "'''" } else { "\"\"\"" };
            offset = self.text.rfind(quotes).or(offset);
        }
        let line = offset.and_then(|offset| self.text.lines().nth(self.line_at(offset) - 1));
        let line = line.unwrap_or_default();
        self.error(offset, explain::key_of(line), explain::syntax(error.message(), line))
    }

    fn error(&self, offset: Option<usize>, key: Option<String>, message: String) -> FileError {
        FileError {
            file: self.name.clone(),
            line: offset.map(|offset| self.line_at(offset)),
            key: key.map(|key| explain::printable(&key, &self.text)),
            message: explain::printable(&message, &self.text),
        }
    }

    fn line_at(&self, offset: usize) -> usize {
        let last = self.text.len().saturating_sub(1);
        self.text.bytes().take(offset.min(last)).filter(|&byte| byte == b'\n').count() + 1
    }
}

impl fmt::Debug for TomlFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TomlFile").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(key) = &self.key {
            write!(f, ": {key}")?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for FileError {}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such file".into(),
        io::ErrorKind::IsADirectory => "this is a folder; name the TOML file itself".into(),
        io::ErrorKind::FileTooLarge => {
            format!("the file is larger than the limit of {} MiB", FILE_BYTES >> 20)
        }
        _ => format!("cannot be read: {error}"),
    }
}

/// The values along `path`, as far as the file has them.
fn descend<'a, 'i>(root: &'a DeValue<'i>, path: &[String]) -> Vec<&'a Spanned<DeValue<'i>>> {
    let mut here = root;
    let step_down = |step: &String| {
        let next = match here {
            DeValue::Array(_) => here.get(step.parse::<usize>().ok()?),
            _ => here.get(step.as_str()),
        }?;
        here = next.get_ref();
        Some(next)
    };
    path.iter().map_while(step_down).collect()
}

fn render(root: &DeValue<'_>, path: &[String]) -> Option<String> {
    let values = descend(root, path);
    let mut key = String::new();
    for (depth, step) in path.iter().enumerate() {
        let parent = depth.checked_sub(1).and_then(|depth| values.get(depth));
        let dot = if depth == 0 { "" } else { "." };
        key += &if parent.is_some_and(|parent| parent.get_ref().is_array()) {
            format!("[{step}]")
        } else if explain::is_bare_key(step) {
            format!("{dot}{step}")
        } else {
            format!("{dot}{step:?}")
        };
    }
    (!key.is_empty()).then_some(key)
}
