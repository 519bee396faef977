//! Logged values come from clients, models and tools. None may forge a line or steer a terminal.

use std::fmt;
use std::io;

use tracing::field::Field;
use tracing_subscriber::fmt::format::Writer;

pub(super) fn text_field(
    writer: &mut Writer<'_>,
    field: &Field,
    value: &dyn fmt::Debug,
) -> fmt::Result {
    let text = escape(&format!("{value:?}"), |c| c.escape_default().to_string());
    match field.name() {
        "message" => writer.write_str(&text),
        // The origin of a record from the `log` crate.
        name if name.starts_with("log.") => Ok(()),
        name => write!(writer, "{name}={text}"),
    }
}

/// Escapes what JSON lets through raw. Each write is one whole line.
pub(super) struct JsonLines<W>(pub W);

impl<W: io::Write> io::Write for JsonLines<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let mut text = escape(text.trim_end(), |c| format!("\\u{:04x}", u32::from(c)));
        text.push('\n');
        self.0.write_all(text.as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            escaped.push_str(&spell(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn text_keeps_accents_and_spells_out_controls() {
        let escaped = escape("é\n\u{1b}[2J\u{202e}", |c| c.escape_default().to_string());
        assert_eq!(escaped, r"é\n\u{1b}[2J\u{202e}");
    }

    #[test]
    fn a_json_line_stays_one_line_of_json() {
        let mut lines = JsonLines(Vec::new());
        lines.write_all("{\"a\":\"\u{9b}\u{202e}\"}\n".as_bytes()).unwrap();
        assert_eq!(lines.0, b"{\"a\":\"\\u009b\\u202e\"}\n");
    }
}
