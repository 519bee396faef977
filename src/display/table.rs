//! Aligned columns.

use super::look::columns;
use super::{Look, Tone, escape};

const GAP: usize = 2;
/// What the last column keeps, however narrow the terminal.
const LEAST_LAST_COLUMN: usize = 10;
/// Spare columns give way until the last one has this much.
const WANTED_LAST_COLUMN: usize = 32;

pub struct Table {
    /// The first row holds the headings.
    rows: Vec<Vec<String>>,
    spare: &'static [&'static str],
}

impl Table {
    /// A narrow terminal loses the `spare` columns, in that order, and the end of the last column.
    pub fn new(headings: &[&str], spare: &'static [&'static str]) -> Self {
        Self { rows: vec![headings.iter().map(|&heading| heading.into()).collect()], spare }
    }

    pub fn add(&mut self, cells: &[&str]) {
        let shown = |cell: &&str| if cell.is_empty() { "-".into() } else { escape::line(cell) };
        self.rows.push(cells.iter().map(shown).collect());
    }

    pub fn render(&self, look: Look) -> String {
        let headings = &self.rows[0];
        let last = headings.len() - 1;
        let widest = |column: usize| self.rows.iter().map(|row| width(&row[column])).max();
        let mut padded: Vec<_> = (0..last).map(|c| (c, widest(c).unwrap_or(0) + GAP)).collect();
        let room = |padded: &[(usize, usize)]| {
            let used = padded.iter().map(|(_, width)| width).sum();
            look.width.map_or(usize::MAX, |width| width.saturating_sub(used))
        };
        for spare in self.spare {
            if room(&padded) < widest(last).unwrap_or(0).min(WANTED_LAST_COLUMN) {
                padded.retain(|&(column, _)| headings[column] != *spare);
            }
        }
        let room = room(&padded).max(LEAST_LAST_COLUMN);

        let mut out = String::new();
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for &(column, wanted) in &padded {
                line += &row[column];
                line += &" ".repeat(wanted - width(&row[column]));
            }
            line += &console::truncate_str(&row[last], room, "…");
            out += &look.paint(if index == 0 { Tone::Strong } else { Tone::Plain }, &line);
            out.push('\n');
        }
        out
    }
}

fn width(cell: &str) -> usize {
    cell.chars().map(columns).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let mut table = Table::new(&["ID", "AGENT", "NOTE"], &["AGENT"]);
        table.add(&["東京", "", "one\ntwo, and a good deal more"]);
        table
    }

    #[test]
    fn cells_line_up_and_stay_on_their_row() {
        let shown = table().render(Look::default());
        assert_eq!(shown, "ID    AGENT  NOTE\n東京  -      one\\ntwo, and a good deal more\n");
    }

    #[test]
    fn a_narrow_terminal_loses_spare_columns_and_sees_that_a_cell_is_cut() {
        let shown = table().render(Look { width: Some(24), colour: false });
        assert_eq!(shown, "ID    NOTE\n東京  one\\ntwo, and a g…\n");
    }
}
