//! What holds for the requests of every API.

use super::*;
use crate::agent::model::request::CallIds;

fn wire_ids(history: &[Message]) -> Vec<String> {
    let mut ids = CallIds::new(&Prompt::default(), b"_-");
    let mut chosen = Vec::new();
    for message in history {
        if let Message::Turn { source, parts, results } = message {
            let calls = ids.calls(parts, results, source == OWN);
            chosen.extend(calls.iter().map(|call| call.id.to_string()));
        }
    }
    chosen
}

#[test]
fn ids_are_distinct_well_formed_and_stable_as_the_history_grows() {
    let calls = |ids: &[&str]| ids.iter().map(|id| call(id, "f", "{}")).collect();
    let history = [
        answered(OWN, calls(&["a", "", "a", "no spaces"]), "ok"),
        answered("other", calls(&["b"]), "ok"),
        answered(OWN, calls(&["a", "c"]), "ok"),
    ];
    let ids = wire_ids(&history);
    assert_eq!(ids, ["a", "ours_1", "ours_2", "ours_3", "ours_0", "call_5", "c"]);
    assert_eq!(wire_ids(&history[..2]), ids[..5]);
}

#[test]
fn arguments_go_digit_for_digit_under_the_tools_alias() {
    let history = [user("Go"), answered(OWN, vec![call("a", "files.read", EXACT)], "ok")];
    for api in APIS {
        let sent = encode_with(api, &settings(), &history);
        let expected = if api == Api::Anthropic { EXACT.into() } else { json!(EXACT).to_string() };
        assert!(sent.contains(&expected), "{sent}");
        assert!(
            sent.contains(&format!(r#""name":"{}""#, crate::agent::alias::alias("files.read")))
        );
    }
}

#[tokio::test]
async fn no_api_gets_the_reasoning_or_the_ids_of_another_source() {
    for (writer, body) in
        [(Api::Anthropic, anthropic::rich_stream()), (Api::Responses, responses::rich_stream())]
    {
        let parts = decode(writer, &body).await.unwrap().parts;
        for api in APIS {
            let sent =
                encode(api, &[user("Go"), answered("other", parts.clone(), "ok")]).to_string();
            assert_eq!(sent.matches("\"ours_0\"").count(), 2, "{sent}");
            for word in ["thinking", "reasoning", "sealed", "phase", "\"a\""] {
                assert!(!sent.contains(word), "{word} in {sent}");
            }
        }
    }
}

#[test]
fn nothing_empty_is_sent() {
    let blank = || part(Kind::Text(" \n".into()));
    let history = [
        user(""),
        answered(OWN, vec![blank(), part(Kind::Reasoning("Hm".into()))], ""),
        user("Go"),
        answered(OWN, vec![blank(), call("a", "f", "")], ""),
        answered(OWN, vec![], ""),
    ];
    for api in APIS {
        let sent = encode(api, &history).to_string();
        assert_eq!(sent.matches("(empty)").count(), 2, "{sent}");
        for empty in ["\"\"", "[]", r#"" \n""#, "Hm"] {
            assert!(!sent.contains(empty), "{empty} in {sent}");
        }
    }
}

#[test]
fn a_users_images_are_passed_on_and_an_unreadable_kind_is_named() {
    let url = "https://example.com/cat.png";
    let linked = pb::Attachment { source: Some(Source::Url(url.into())), ..png() };
    let drawing = pb::Attachment { media_type: "image/svg+xml".into(), ..png() };
    let history =
        [Message::User { text: String::new(), attachments: vec![png(), linked, drawing] }];
    for api in APIS {
        let sent = encode(api, &history).to_string();
        assert_eq!(sent.matches("AQID").count(), 1, "{sent}");
        assert!(sent.contains(url) && sent.contains("image/svg+xml) cannot"), "{sent}");
    }
}

#[test]
fn a_mislabelled_image_goes_under_the_type_of_its_bytes() {
    for label in ["image/png", "image/jpg", "application/octet-stream"] {
        let source = Some(Source::Data(vec![0xff, 0xd8, 0xff]));
        let attachments =
            vec![pb::Attachment { media_type: label.into(), source, ..Default::default() }];
        let history = [Message::User { text: String::new(), attachments }];
        for api in APIS {
            let sent = encode(api, &history).to_string();
            assert!(sent.contains("image/jpeg") && !sent.contains(label), "{sent}");
        }
    }
}
