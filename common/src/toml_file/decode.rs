//! From the bytes that an editor wrote to text.

/// The line, if the fault has one, and what is wrong.
type Fault = (Option<usize>, String);

pub(super) fn text(bytes: Vec<u8>) -> Result<String, Fault> {
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            return Err((None, "the file is in UTF-32; save it as UTF-8".into()));
        }
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ if bytes.contains(&0) => return Err(not_text()),
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            // A guess at the code page could change a name that a rule compares with.
            let advice = "this line is not UTF-8 (the file may be in Latin-1 or Windows \"ANSI\"); \
                          save it as UTF-8";
            (Some(line), advice.to_owned())
        })?,
    };
    if text.contains('\0') {
        return Err(not_text());
    }
    if text.starts_with("{\\rtf") {
        return Err((None, "the file is rich text (RTF); save it as plain text".into()));
    }
    Ok(text)
}

/// Makes a file mean the same on whatever system it was saved.
pub(super) fn normalize(text: &str) -> String {
    let text = text.trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    String::from_utf16(&units).ok().filter(|_| rest.is_empty()).ok_or_else(|| {
        (None, "the file starts as UTF-16 but does not go on so; save it as UTF-8".into())
    })
}

fn not_text() -> Fault {
    (None, "this is not a text file: it holds zero bytes".into())
}
