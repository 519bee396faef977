//! PDFs and text files.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use pb::attachment::Source;
use tonic::Code;

use crate::support::*;

fn file(media_type: &str, name: &str, data: &[u8]) -> pb::Attachment {
    pb::Attachment {
        media_type: media_type.into(),
        name: name.into(),
        source: Some(Source::Data(data.into())),
    }
}

#[tokio::test]
async fn pdfs_from_users_and_tools_reach_each_api_in_its_own_form_and_text_files_as_text() {
    for api in Api::ALL {
        let world = World::with([calls("lookup", "{}"), says("Read.")]).api(api).start().await;
        world.tools.reply("lookup", 200, "%PDF-1.7 from the tool");
        let utf16: Vec<u8> =
            "\u{feff}Größe;7\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let attachments = vec![
            file("application/pdf", "a \"b\".pdf", b"%PDF-1.4 mine"),
            file("text/csv", "sizes.csv", &utf16),
        ];
        let run = world.start_run(pb::StartRunRequest { attachments, ..message("Read") }).await;
        assert_eq!(run.answer().await, "Read.");
        let request = world.provider.last_request();
        assert_contains(
            &request.text(),
            "Read\n\n[Attached file: sizes.csv]\nGröße;7\n[End of the file]",
        );
        for (name, content) in
            [("a \"b\".pdf", "%PDF-1.4 mine"), ("document.pdf", "%PDF-1.7 from the tool")]
        {
            let data = BASE64_STANDARD.encode(content);
            let url = format!("data:application/pdf;base64,{data}");
            let part = match api {
                Api::Chat => {
                    json!({ "type": "file", "file": { "filename": name, "file_data": url } })
                }
                Api::Responses => {
                    json!({ "type": "input_file", "filename": name, "file_data": url })
                }
                Api::Anthropic => {
                    json!({ "source": { "type": "base64", "media_type": "application/pdf", "data": data }, "title": name, "type": "document" })
                }
            };
            assert_contains(&request.body.to_string(), part.to_string().trim_start_matches('{'));
        }
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_file_that_no_model_could_read_is_refused_with_the_cause() {
    let world = World::start([]).await;
    let linked = pb::Attachment {
        source: Some(Source::Url("https://example.com/a".into())),
        ..file("text/plain", "", b"")
    };
    for (attachment, cause) in [
        (file("application/pdf", "", b"<html>"), "is no PDF"),
        (file("application/zip", "", b"PK"), "an image, a PDF or a text file"),
        (file("text/plain", "", b"Gr\xf6\xdfe"), "save it as UTF-8"),
        (file("text/plain", "a\nb", b"x"), "control character"),
        (linked, "needs data"),
    ] {
        let request = pb::StartRunRequest { attachments: vec![attachment], ..message("Read") };
        assert_contains(
            &refused(
                world.client().start_run(request).await,
                Code::InvalidArgument,
                "INVALID_REQUEST",
            ),
            cause,
        );
    }
    assert!(world.stored_logs().await.is_empty());
}
