//! CSV in which a spreadsheet finds no formula, and a terminal nothing to act on.

use serde_json::Value;

use super::escape;

/// Prose needs these, and they mislead nobody.
const KEPT: [char; 8] =
    ['\n', '\t', '\u{a0}', '\u{200c}', '\u{200d}', '\u{202f}', '\u{3000}', '\u{fe0f}'];
/// Spreadsheets for East Asia take the wide forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A field of a message in JSON. An enum's value loses its prefix: `VERDICT_DENY` is `deny`.
pub fn cell(field: &str, value: &Value) -> String {
    match value {
        Value::String(name)
            if ["verdict", "outcome", "approval_state", "kind"].contains(&field) =>
        {
            let prefix = format!("{field}_");
            let name = name.to_lowercase();
            let word = name.split_once(&prefix).map_or(&*name, |(_, word)| word);
            word.replace("unspecified", "")
        }
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells.into_iter().map(|cell| as_text(cell.as_ref())))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn as_text(cell: &str) -> String {
    let text = escape::except(&cell.replace("\r\n", "\n"), &KEPT);
    let is_formula =
        text.starts_with(['\t', '\n']) || text.trim_start().starts_with(FORMULA_STARTS);
    if is_formula { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_and_prose_stays_as_it_is() {
        let cells =
            ["=1+1", " @SUM(A1)", "-2", "\t=a", "＝a", "a,\"b\"\r\nc", "\x1b[2J", "Zoë\u{a0}!"];
        let shown = "'=1+1,' @SUM(A1),'-2,'\t=a,'＝a,\"a,\"\"b\"\"\nc\",\\u001b[2J,Zoë\u{a0}!\n";
        assert_eq!(line(cells).unwrap(), shown);
    }
}
