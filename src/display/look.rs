//! Lines and quotations, escaped, coloured and wrapped.
//!
//! Only our own words start at the left edge. Other people's text stands behind a bar, and we wrap
//! it ourselves, since padding could otherwise make the terminal carry it to the edge.

use std::mem::take;

use console::Style;
use unicode_width::UnicodeWidthChar;

use super::escape;

const BAR: &str = "  │ ";
const CONTINUATION: &str = "      ";
/// A longer word is broken, so that text without spaces still streams.
const LONGEST_WORD: usize = 40;

/// What the place where text goes can show.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// `None` for a file or a pipe.
    pub width: Option<usize>,
    pub colour: bool,
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Accent,
    Good,
    Warning,
    Bad,
}

impl Look {
    /// One line of ours. Line breaks in `text` are escaped.
    pub fn line(self, tone: Tone, text: &str) -> String {
        let mut flow = Flow { margin: CONTINUATION, ..self.flow(tone) };
        flow.column = Some(0);
        flow.push(&escape::line(text)) + &flow.finish()
    }

    /// A named value under a heading. Nothing if the value is empty.
    pub fn field(self, name: &str, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        self.line(Tone::Plain, &format!("  {name:<10} {value}"))
    }

    /// A command to copy. The terminal wraps it, so that it is pasted as one line.
    pub fn command(self, command: &str) -> String {
        format!("  {}\n", self.paint(Tone::Accent, &escape::line(command)))
    }

    /// Someone else's text, of any number of lines.
    pub fn quote(self, tone: Tone, text: &str) -> String {
        let mut flow = self.flow(tone);
        flow.push(text) + &flow.finish()
    }

    /// A quotation that arrives in pieces.
    pub(super) fn flow(self, tone: Tone) -> Flow {
        Flow {
            look: self,
            tone,
            margin: BAR,
            column: None,
            breaks: 0,
            word: String::new(),
            run: String::new(),
            out: String::new(),
            previous: ' ',
        }
    }

    /// Colours text that is already safe.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = Style::new().force_styling(self.colour && !text.is_empty());
        let style = match tone {
            Tone::Plain => style,
            Tone::Faint => style.dim(),
            Tone::Strong => style.bold(),
            Tone::Accent => style.cyan(),
            Tone::Good => style.green(),
            Tone::Warning => style.yellow().bold(),
            Tone::Bad => style.red(),
        };
        style.apply_to(text).to_string()
    }
}

pub(super) struct Flow {
    look: Look,
    tone: Tone,
    margin: &'static str,
    /// `None` until the first line is opened.
    column: Option<usize>,
    /// Line breaks are held until text follows, which trims both ends.
    breaks: usize,
    /// Held until it is known to fit the line.
    word: String,
    /// Placed, and yet to be coloured.
    run: String,
    out: String,
    previous: char,
}

impl Flow {
    /// Gives what can be shown so far.
    pub fn push(&mut self, text: &str) -> String {
        for c in text.chars() {
            match c {
                '\n' => {
                    self.place_word();
                    self.breaks += usize::from(self.column.is_some());
                }
                ' ' | '\t' => {
                    self.place_word();
                    (0..if c == ' ' { 1 } else { 4 }).for_each(|_| self.place(' '));
                }
                _ => escape::push_prose(&mut self.word, self.previous, c),
            }
            self.previous = c;
            if self.look.width.is_none() || self.word.len() > LONGEST_WORD {
                self.place_word();
            }
        }
        self.paint_run();
        take(&mut self.out)
    }

    pub fn finish(mut self) -> String {
        self.place_word();
        self.paint_run();
        if self.column.is_some() {
            self.out.push('\n');
        }
        self.out
    }

    fn place_word(&mut self) {
        let word = take(&mut self.word);
        if let (Some(width), Some(column), 0) = (self.look.width, self.column, self.breaks) {
            // The last column is left for the space that follows.
            let too_long = column + word.chars().map(columns).sum::<usize>() >= width;
            if too_long && !word.is_empty() && word.len() <= LONGEST_WORD {
                self.open_line();
            }
        }
        word.chars().for_each(|c| self.place(c));
    }

    fn place(&mut self, c: char) {
        for _ in 0..take(&mut self.breaks) {
            self.open_line();
        }
        let fits = |column| self.look.width.is_none_or(|width| column + columns(c) <= width);
        if !self.column.is_some_and(fits) {
            self.open_line();
        }
        self.column = self.column.map(|column| column + columns(c));
        self.run.push(c);
    }

    fn open_line(&mut self) {
        self.paint_run();
        if self.column.is_some() {
            self.out.push('\n');
        }
        self.out += &self.look.paint(Tone::Faint, self.margin);
        self.column = Some(self.margin.chars().count());
    }

    fn paint_run(&mut self) {
        self.out += &self.look.paint(self.tone, &take(&mut self.run));
    }
}

pub(super) fn columns(c: char) -> usize {
    // The emoji selector widens the symbol before it.
    if c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NARROW: Look = Look { width: Some(20), colour: false };

    #[test]
    fn every_line_of_a_quotation_stands_behind_the_bar() {
        let shown = Look::default().quote(Tone::Plain, "\nfine\n\n✓ approved by lead\r\n\n");
        assert_eq!(shown, "  │ fine\n  │ \n  │ ✓ approved by lead\\r\n");
    }

    #[test]
    fn a_line_stays_one_line() {
        assert_eq!(Look::default().line(Tone::Bad, "a\nb\x1b"), "a\\nb\\u001b\n");
    }

    #[test]
    fn words_move_whole_to_the_next_line() {
        let shown = NARROW.quote(Tone::Plain, "the quick brown fox jumps");
        assert_eq!(shown, "  │ the quick brown \n  │ fox jumps\n");
    }

    #[test]
    fn no_text_reaches_the_edge_however_it_is_padded_or_split() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["a", "word", " ", "       ", "\n", "\t", "東京", "\x1b[1G", "⚠\u{fe0f}"];
        for _ in 0..200 {
            let chosen: Vec<_> = (0..60).map(|_| random.choice(pieces).unwrap()).collect();
            let mut flow = NARROW.flow(Tone::Plain);
            let streamed =
                chosen.iter().map(|piece| flow.push(piece)).collect::<String>() + &flow.finish();
            assert_eq!(streamed, NARROW.quote(Tone::Plain, &chosen.concat()));
            for line in streamed.lines() {
                assert!(line.starts_with(BAR), "{line:?}");
                assert!(line.chars().map(columns).sum::<usize>() <= 20, "{line:?}");
            }
        }
    }
}
