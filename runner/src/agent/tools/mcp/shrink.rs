//! Cuts the longest strings in JSON as it arrives, so that a huge result is still a result.

use fermata_common::limits;

/// After a cut, more is left than a result can hold, so it is cut again, with a marker. Escapes
/// take up to six bytes for one.
const STRING_BYTES: usize = 6 * limits::RESULT_BYTES;

#[derive(Default)]
pub(super) struct Shrink {
    /// Inside a string: how much of it has been kept.
    kept: Option<usize>,
    after_backslash: bool,
    hex_digits_left: u8,
    cutting: bool,
}

impl Shrink {
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        out.extend(chunk.iter().filter(|&&byte| self.keeps(byte)));
    }

    fn keeps(&mut self, byte: u8) -> bool {
        let Some(kept) = &mut self.kept else {
            self.kept = (byte == b'"').then_some(0);
            return true;
        };
        // No JSON string holds a line break, so a stray quote on one line cannot affect the next.
        if byte == b'\n' || (byte == b'"' && !self.after_backslash) {
            *self = Self::default();
            return true;
        }
        let in_escape = self.after_backslash || self.hex_digits_left > 0;
        self.cutting |= *kept >= STRING_BYTES && !in_escape;
        *kept += usize::from(!self.cutting);
        self.hex_digits_left = match byte {
            b'u' if self.after_backslash => 4,
            _ => self.hex_digits_left.saturating_sub(1),
        };
        self.after_backslash = byte == b'\\' && !self.after_backslash;
        !self.cutting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_never_splits_an_escape() {
        for room in 0..12 {
            let mut shrink = Shrink { kept: Some(STRING_BYTES - room), ..Shrink::default() };
            let mut out = br#"[""#.to_vec();
            for byte in br#"\u00e9\\\"abcdef\"","whole"]"#.chunks(1) {
                shrink.push(byte, &mut out);
            }
            let [cut, whole]: [String; 2] = serde_json::from_slice(&out).unwrap();
            assert!("é\\\"ab".starts_with(&cut), "{cut}");
            assert_eq!(whole, "whole");
        }
    }
}
