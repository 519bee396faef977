//! Makes visible the characters that a terminal would act on, reorder or hide.

use std::fmt::Write;

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// `text` on one line.
pub fn line(text: &str) -> String {
    except(text, &[])
}

/// `text` with its line breaks and tabs.
pub fn lines(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut previous = ' ';
    for c in text.chars() {
        match c {
            '\n' | '\t' => out.push(c),
            _ => push_prose(&mut out, previous, c),
        }
        previous = c;
    }
    out
}

/// Escapes every hidden character but `kept`. The escapes are JSON's, so JSON keeps its meaning.
pub fn except(text: &str, kept: &[char]) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if kept.contains(&c) { out.push(c) } else { push(&mut out, c) }
    }
    out
}

/// As elsewhere, but lets through the one selector that turns a symbol into an emoji.
pub(super) fn push_prose(out: &mut String, previous: char, c: char) {
    let after_symbol = get_general_category(previous) == Category::OtherSymbol;
    if c == '\u{fe0f}' && after_symbol { out.push(c) } else { push(out, c) }
}

fn push(out: &mut String, c: char) {
    match c {
        '\n' => out.push_str("\\n"),
        '\r' => out.push_str("\\r"),
        '\t' => out.push_str("\\t"),
        _ if is_hidden(c) => {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
        _ => out.push(c),
    }
}

fn is_hidden(c: char) -> bool {
    match c {
        ' '..='~' => false,
        // Letters, marks and symbols that draw nothing: fillers, selectors and the blank Braille cell.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' => true,
        '\u{180b}'..='\u{180f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' => true,
        '\u{ffa0}' | '\u{fffc}' | '\u{1d159}' | '\u{e0100}'..='\u{e01ef}' => true,
        _ => matches!(
            get_general_category(c),
            Category::Control
                | Category::Format
                | Category::SpaceSeparator
                | Category::LineSeparator
                | Category::ParagraphSeparator
                | Category::PrivateUse
                | Category::Unassigned
        ),
    }
}

/// `word` as one argument of a command that a person may paste into a shell.
pub fn shell(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.,:/@=".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.to_owned();
    }
    format!("'{}'", line(word).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_act_on_or_hide_is_shown() {
        assert_eq!(line("a\x1b[2K\r\n\u{9b}\x7f"), r"a\u001b[2K\r\n\u009b\u007f");
        assert_eq!(line("\u{202e}\u{2066}\u{200b}\u{3164}"), r"\u202e\u2066\u200b\u3164");
        assert_eq!(line("\u{e0041}\u{2028}\u{a0}"), r"\udb40\udc41\u2028\u00a0");
    }

    #[test]
    fn the_worlds_scripts_stay_readable() {
        let text = "café e\u{301} 東京 שלום مرحبا 🎉";
        assert_eq!(line(text), text);
    }

    #[test]
    fn an_emoji_keeps_one_selector_and_cannot_smuggle_more() {
        assert_eq!(lines("⚠\u{fe0f}\u{fe0f} a\u{fe0f}"), "⚠\u{fe0f}\\ufe0f a\\ufe0f");
    }

    #[test]
    fn escaped_json_reads_back_the_same_for_every_character() {
        let all: String = ('\0'..=char::MAX).collect();
        let shown = line(&serde_json::to_string(&all).unwrap());
        assert!(!shown.chars().any(is_hidden));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), all);
    }

    #[test]
    fn a_word_for_the_shell_stays_one_word() {
        assert_eq!(shell("ses_1"), "ses_1");
        assert_eq!(shell("it's $(here)"), r"'it'\''s $(here)'");
    }
}
