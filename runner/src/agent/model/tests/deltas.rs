//! However a gateway cuts or pads its deltas, the turn is the same. A failure names its seed.

use fastrand::Rng;

use super::{properties::split, *};

const SEEDS: u64 = 500;
const ARGUMENTS: [&str; 5] = [
    "{}",
    r#"{"text":"hi"}"#,
    r#"{"a":{},"b":[{},{"a":{}}],"c":"}{} null"}"#,
    r#"{"text": "Grüße 🎼🎼 \ud83c\udfbc \\"}"#,
    EXACT,
];

/// Cuts `text` between UTF-16 units. `escape_halves` turns the marks for lone ones into escapes.
pub fn cut(rng: &mut Rng, text: &str) -> Vec<String> {
    let units: Vec<u16> = text.encode_utf16().collect();
    let (mut rest, mut pieces) = (&units[..], Vec::new());
    let longest = rng.choice([1, 3, 12, 200]).unwrap();
    while !rest.is_empty() {
        let piece = rest.split_off(..rng.usize(..=longest).min(rest.len())).unwrap();
        let letters = char::decode_utf16(piece.iter().copied()).map(|letter| match letter {
            Ok(letter) => letter.to_string(),
            Err(half) => format!("HALF{:x}", half.unpaired_surrogate()),
        });
        pieces.push(letters.collect());
    }
    pieces
}

pub fn escape_halves(body: &str) -> String {
    body.replace("HALF", "\\u")
}

/// `arguments` in pieces, among placeholders, and perhaps once more at the end.
fn padded(rng: &mut Rng, arguments: &str) -> Vec<String> {
    let padding = |rng: &mut Rng| -> Vec<String> {
        (0..rng.usize(..3)).map(|_| rng.choice(["", "{}", "{ }", " "]).unwrap().into()).collect()
    };
    let again = rng.bool().then(|| arguments.to_owned());
    let pieces = [padding(rng), cut(rng, arguments), padding(rng), Vec::from_iter(again)].concat();
    if rng.bool() { cut(rng, &joined_again(&pieces)) } else { pieces }
}

fn joined_again(pieces: &[String]) -> String {
    pieces.concat().replace("HALFd83cHALFdfbc", "🎼")
}

/// A call's id, and the pieces of its arguments.
type Call = (String, Vec<String>);

fn chat_stream(rng: &mut Rng, calls: &[Call]) -> String {
    let (numbering, repeats) = (rng.u8(..3), rng.u8(..5));
    let mut deltas = Vec::new();
    for (position, (id, pieces)) in calls.iter().enumerate() {
        let index = [Some(position as u64), Some(0), None][usize::from(numbering)];
        if repeats == 0 {
            deltas.push(chat::fragment(index, id, "get_", ""));
            deltas.push(chat::fragment(index, "", "time", ""));
        }
        for (count, piece) in pieces.iter().enumerate() {
            let (id, name) = match (repeats, count) {
                (0, _) | (1, 1..) => ("", ""),
                (2, 1..) => (id.as_str(), ""),
                (3, 1..) => ("", "get_time"),
                _ => (id.as_str(), "get_time"),
            };
            deltas.push(chat::fragment(index, id, name, piece));
        }
    }
    chat::stream(&deltas, "tool_calls")
}

fn anthropic_stream(rng: &mut Rng, calls: &[Call]) -> String {
    let (numbering, mut events) = (rng.u8(..3), Vec::new());
    for (position, (id, pieces)) in calls.iter().enumerate() {
        let index = [Some(position), Some(0), None][usize::from(numbering)];
        let whole = crate::agent::model::arguments::unpadded(&joined_again(pieces)).to_owned();
        let input = rng.choice([json!({}), json!(null), json!(whole)]).unwrap();
        let block = json!({ "type": "tool_use", "id": id, "name": "get_time", "input": input });
        let start =
            json!({ "type": "content_block_start", "index": index, "content_block": block });
        events.extend(vec![start; rng.usize(1..3)]);
        let first = events.len();
        events.extend(pieces.iter().map(|piece| {
            let delta = json!({ "type": "input_json_delta", "partial_json": piece });
            json!({ "type": "content_block_delta", "index": index, "delta": delta })
        }));
        let stop = json!({ "type": "content_block_stop", "index": index });
        events.insert(rng.usize(first..=events.len()), stop);
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }));
    sse(&events)
}

fn responses_stream(rng: &mut Rng, calls: &[Call]) -> String {
    let (numbering, mut events) = (rng.u8(..3), Vec::new());
    for (position, (id, pieces)) in calls.iter().enumerate() {
        let index = [Some(position as u64), Some(0), None][usize::from(numbering)];
        let joined = joined_again(pieces);
        let item = |rng: &mut Rng| {
            let whole = crate::agent::model::arguments::unpadded(&joined);
            let arguments = rng.choice(["", "{}", whole, &joined]).unwrap();
            json!({ "type": "function_call", "call_id": id, "name": "get_time", "arguments": arguments })
        };
        events.extend(vec![responses::item("added", index, &item(rng)); rng.usize(1..3)]);
        let kind = "function_call_arguments";
        events.extend(pieces.iter().map(|piece| responses::delta(kind, index, id, piece)));
        events.extend(vec![responses::item("done", index, &item(rng)); rng.usize(..3)]);
    }
    events.push(responses::completed(&[]));
    sse(&events)
}

async fn decoded(api: Api, rng: &mut Rng, calls: &[Call]) -> Vec<String> {
    let body = match api {
        Api::Chat => chat_stream(rng, calls),
        Api::Anthropic => anthropic_stream(rng, calls),
        Api::Responses => responses_stream(rng, calls),
    };
    lines(&decode_chunks(api, split(rng, escape_halves(&body))).await.0.unwrap())
}

#[tokio::test]
async fn any_cutting_and_padding_of_calls_gives_the_same_calls() {
    for api in APIS {
        for seed in 0..SEEDS {
            let mut rng = Rng::with_seed(seed);
            let (mut calls, mut expected) = (Vec::new(), Vec::new());
            for id in &["a", "b", "c"][..rng.usize(1..=3)] {
                let arguments = rng.choice(ARGUMENTS).unwrap();
                calls.push((id.to_string(), padded(&mut rng, arguments)));
                expected.push(format!("{id}:get_time {arguments}"));
            }
            assert_eq!(decoded(api, &mut rng, &calls).await, expected, "{api:?}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn two_different_objects_are_never_merged_or_chosen_between() {
    let pairs = [
        [r#"{"n":1}"#, r#"{"n":2}"#],
        [r#"{"n":1}"#, r#"{"n":1,"m":2}"#],
        [r#"{"n":123456789012345678901234567890}"#, r#"{"n":123456789012345678901234567891}"#],
    ];
    for api in APIS {
        for seed in 0..SEEDS {
            let mut rng = Rng::with_seed(seed);
            let pair = rng.choice(pairs).unwrap();
            let pieces = pair.map(|arguments| padded(&mut rng, arguments)).concat();
            let calls = decoded(api, &mut rng, &[("a".into(), pieces)]).await;
            // They are two calls, or one that cannot be read.
            let all = calls.concat();
            assert!(pair.iter().all(|it| all.contains(it)), "{api:?}, seed {seed}: {calls:?}");
        }
    }
}

#[tokio::test]
async fn a_last_word_that_differs_from_whole_deltas_does_not_replace_them() {
    for (last, expected) in [(r#"{"n":2}"#, r#"{"n":1}{"n":2}"#), (r#"{ "n": 1 }"#, r#"{"n":1}"#)] {
        let body = sse(&[
            responses::item("added", None, &responses::function_call("a", "")),
            responses::delta("function_call_arguments", None, "a", r#"{"n":1}"#),
            responses::item("done", None, &responses::function_call("a", last)),
            responses::completed(&[]),
        ]);
        let turn = decode(Api::Responses, &body).await.unwrap();
        assert_eq!(lines(&turn), [format!("a:f {expected}")]);
    }
}

#[tokio::test]
async fn a_placeholder_never_stands_in_for_arguments_that_were_cut() {
    for api in APIS {
        let call = ("a".into(), vec!["{}".into(), r#"{"n":1"#.into()]);
        let calls = decoded(api, &mut Rng::with_seed(0), &[call]).await;
        assert!(matches!(&calls[..], [call] if call.ends_with(r#"{"n":1"#)), "{calls:?}");
    }
}

#[tokio::test]
async fn a_new_id_or_the_rest_of_a_name_continues_an_unfinished_call() {
    for fragments in [
        [("a", "get_time", "{\"n\""), ("x", "", ":"), ("y", "", "1}")],
        [("a", "get_", "{}"), ("", "time", ""), ("", "", "{\"n\":1}")],
    ] {
        let deltas = fragments.map(|(id, name, piece)| chat::fragment(Some(0), id, name, piece));
        let turn = decode(Api::Chat, &chat::stream(&deltas, "tool_calls")).await.unwrap();
        assert_eq!(lines(&turn), ["a:get_time {\"n\":1}"]);
    }
}

#[tokio::test]
async fn the_input_of_a_tool_that_anthropic_runs_goes_to_no_call_of_ours() {
    let mut theirs = anthropic::tool_use("s", &[r#"{"query":"x"}"#]);
    theirs.0["type"] = json!("server_tool_use");
    let body = anthropic::stream(&[anthropic::tool_use("a", &[]), theirs], "tool_use");
    assert_eq!(lines(&decode(Api::Anthropic, &body).await.unwrap()), ["a:f {}"]);
}
