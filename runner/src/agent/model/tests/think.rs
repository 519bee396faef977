//! Reasoning that comes inside the content.

use fastrand::Rng;

use super::{
    deltas::{cut, escape_halves},
    *,
};

fn text_stream(api: Api, pieces: &[String]) -> String {
    escape_halves(&match api {
        Api::Chat => {
            let deltas: Vec<_> = pieces.iter().map(|text| json!({ "content": text })).collect();
            chat::stream(&deltas, "stop")
        }
        Api::Anthropic => {
            let deltas = pieces.iter().map(|text| json!({ "type": "text_delta", "text": text }));
            anthropic::stream(&[(json!({ "type": "text" }), deltas.collect())], "end_turn")
        }
        Api::Responses => {
            let deltas = pieces.iter().map(|text| responses::delta("output_text", None, "m", text));
            sse(&Vec::from_iter(deltas.chain([responses::completed(&[])])))
        }
    })
}

#[tokio::test]
async fn tags_at_the_start_hold_reasoning_wherever_they_are_cut() {
    let whole = |text| (text, "", text);
    let cases = [
        ("<think>Hm 🎼</think>Yes 🎼.", "Hm 🎼", "Yes 🎼."),
        ("\n<think>\n1 < 2 </thin\n</think>\n\nYes.\n", "1 < 2 </thin", "Yes.\n"),
        ("<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("<think>Hm</think>Write <think>x</think>.", "Hm", "Write <think>x</think>."),
        ("<think>Never closed </th", "Never closed </th", ""),
        whole("Models write <think>this</think> first."),
        whole("`<think>` opens it, and </think> closes it."),
        whole(" <thinker>"),
        whole("<thi"),
    ];
    for api in APIS {
        for seed in 0..400 {
            let mut rng = Rng::with_seed(seed);
            let (written, reasoning, answer) = rng.choice(cases).unwrap();
            let body = text_stream(api, &cut(&mut rng, written));
            let (turn, deltas) = decode_chunks(api, vec![body.into()]).await;
            let expected = [("reasoning", reasoning), ("text", answer)];
            let expected = expected.iter().filter(|(_, text)| !text.is_empty());
            let expected: Vec<_> = expected.map(|(kind, text)| format!("{kind} {text}")).collect();
            assert_eq!(lines(&turn.unwrap()), expected, "{api:?}, seed {seed}");
            let shown = |channel| -> String {
                deltas.iter().filter(|it| it.0 == channel).map(|it| it.1.as_str()).collect()
            };
            assert_eq!(shown(Channel::Reasoning).trim(), reasoning, "{api:?}, seed {seed}");
            assert_eq!(shown(Channel::Text), answer, "{api:?}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn an_answer_that_begins_by_naming_the_tag_stays_whole() {
    let answer = "<think> is a tag.";
    let turn = decode(Api::Chat, &text_stream(Api::Chat, &[answer.into()])).await.unwrap();
    assert_eq!(lines(&turn), [format!("text {answer}")]);
}

#[tokio::test]
async fn tags_are_found_across_blocks_and_beside_the_whole_text() {
    let blocks = ["<think>H", "m</think>", "Yes."].map(anthropic::text);
    let content = json!([{ "type": "output_text", "text": "<think>Hm</think>Yes." }]);
    let repeated = sse(&[
        responses::delta("output_text", None, "m", "<think>Hm</think>Y"),
        responses::completed(&[json!({ "type": "message", "content": content })]),
    ]);
    for (api, body) in
        [(Api::Anthropic, anthropic::stream(&blocks, "end_turn")), (Api::Responses, repeated)]
    {
        assert_eq!(lines(&decode(api, &body).await.unwrap()), ["reasoning Hm", "text Yes."]);
    }
}

#[tokio::test]
async fn reasoning_in_the_content_goes_back_as_it_came_and_only_to_its_source() {
    let (hm, yes) =
        (json!({ "type": "text", "text": "Hm" }), json!({ "type": "text", "text": "Yes." }));
    let mistral = json!([{ "type": "thinking", "thinking": [hm], "signature": "s" }, yes]);
    let tagged = json!("<think>\nHm\n</think>\n\nYes.");
    for (content, back) in [
        (tagged.clone(), tagged),
        (mistral.clone(), mistral),
        (json!([{ "type": "thinking", "thinking": "Hm" }, yes]), json!("Yes.")),
        (json!([{ "type": "reasoning", "summary": [hm] }, yes]), json!("Yes.")),
        (json!([{ "type": "reasoning", "text": "Hm" }, yes]), json!("Yes.")),
    ] {
        let body = chat::stream(&[json!({ "content": content })], "stop");
        let turn = decode(Api::Chat, &body).await.unwrap();
        assert_eq!(lines(&turn), ["reasoning Hm", "text Yes."], "{content}");
        for (source, content) in [(OWN, back), ("other", json!("Yes."))] {
            let sent = encode(Api::Chat, &[user("Go"), answered(source, turn.parts.clone(), "")]);
            assert_eq!(sent["messages"][1], json!({ "role": "assistant", "content": content }));
        }
    }
}
