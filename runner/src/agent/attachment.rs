//! The kinds of file that a model can be shown: images and PDFs as they are, and text as text.

use encoding_rs::{Encoding, UTF_8};
use fermata_proto::{self as pb, attachment::Source};
use mime::Mime;

/// Those that both OpenAI and Anthropic read.
pub(crate) const IMAGE_TYPES: [&str; 4] = [PNG, JPEG, GIF, WEBP];
pub(crate) const PDF: &str = "application/pdf";

const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";
const GIF: &str = "image/gif";
const WEBP: &str = "image/webp";

/// Of an image or a PDF. Goes by the bytes, since providers refuse a file whose declared type is wrong.
pub fn media_type(data: &[u8]) -> Option<&'static str> {
    match data {
        [0x89, b'P', b'N', b'G', ..] => Some(PNG),
        [0xff, 0xd8, 0xff, ..] => Some(JPEG),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if data.contains(&0) => Some(GIF),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(WEBP),
        [b'%', b'P', b'D', b'F', b'-', ..] => Some(PDF),
        _ => None,
    }
}

/// What a note to the model calls one of these.
pub(crate) fn noun(attachments: &[pb::Attachment]) -> &'static str {
    if attachments.iter().any(|it| it.media_type == PDF) { "attachment" } else { "image" }
}

/// The encoding of a media type that is text.
pub(crate) fn text_encoding(media_type: &str) -> Option<&'static Encoding> {
    const TEXT_FORMATS: [&str; 9] =
        ["json", "ndjson", "jsonl", "xml", "yaml", "toml", "javascript", "sql", "sh"];
    let media_type: Mime = media_type.replace(' ', "").parse().ok()?;
    let charset = media_type.get_param(mime::CHARSET);
    let format = media_type.suffix().unwrap_or(media_type.subtype()).as_str();
    let is_text =
        media_type.type_() == mime::TEXT || TEXT_FORMATS.contains(&format.trim_start_matches("x-"));
    (charset.and_then(|charset| Encoding::for_label_no_replacement(charset.as_str().as_bytes())))
        // Some servers add this one to whatever they send.
        .filter(|encoding| *encoding != UTF_8)
        .or(is_text.then_some(UTF_8))
}

/// Checks a caller's attachments, and moves the text files among them into `text`. The error begins
/// with the index of the one at fault.
pub(crate) fn take_in(
    text: &mut String,
    attachments: &mut Vec<pb::Attachment>,
) -> Result<(), String> {
    for (index, mut attachment) in std::mem::take(attachments).into_iter().enumerate() {
        if let ("", Some(Source::Data(data))) = (attachment.media_type.as_str(), &attachment.source)
        {
            attachment.media_type = media_type(data).unwrap_or("text/plain").into();
        }
        match read(&attachment).map_err(|problem| format!("[{index}] {problem}"))? {
            None => attachments.push(attachment),
            Some(content) => {
                let name = if attachment.name.is_empty() {
                    &attachment.media_type
                } else {
                    &attachment.name
                };
                let gap = if text.is_empty() { "" } else { "\n\n" };
                *text += &format!(
                    "{gap}[Attached file: {name}]\n{}\n[End of the file]",
                    content.trim_end_matches(['\r', '\n'])
                );
            }
        }
    }
    Ok(())
}

/// Gives the content of a text file.
fn read(
    pb::Attachment { media_type: declared, source, name }: &pb::Attachment,
) -> Result<Option<String>, String> {
    fermata_common::limits::check_optional_id("name", name).map_err(|error| error.message)?;
    let subtype = declared.strip_prefix("image/").unwrap_or_default();
    let is_image = (1..=64).contains(&subtype.len())
        && subtype.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let is_web =
        |url| reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    let problem = match (source, text_encoding(declared).filter(|_| !is_image)) {
        (Some(Source::Data(data)), Some(encoding)) => match encoding.decode(data) {
            (text, _, false) if !text.contains('\0') => return Ok(Some(text.into_owned())),
            _ => &format!("is not {} text; save it as UTF-8", encoding.name()),
        },
        (_, Some(_)) => "is a text file, and needs data",
        _ if !is_image && declared != PDF => {
            "needs the media_type of an image, a PDF or a text file, such as image/png, application/pdf or text/plain"
        }
        (Some(Source::Data(data)), _) if !is_image && media_type(data) != Some(PDF) => {
            "is no PDF: it does not begin with %PDF-"
        }
        (Some(Source::Data(data)), _) if !data.is_empty() => return Ok(None),
        (Some(Source::Url(url)), _) if is_web(url) => return Ok(None),
        _ => "needs data, or an http or https url",
    };
    Err(problem.to_owned())
}
