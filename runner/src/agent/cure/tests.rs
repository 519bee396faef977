use std::sync::Arc;

use serde_json::value::RawValue;

use super::*;
use crate::agent::{
    model::Culprit,
    prompt::{CallResult, Message, Prompt, ToolSpec},
};

fn image(number: u8) -> pb::Attachment {
    let source = Some(pb::attachment::Source::Data(vec![number]));
    pb::Attachment { media_type: "image/png".into(), source, ..Default::default() }
}

fn turn(number: u8, thinks: bool, images: usize) -> Arc<Message> {
    let thought = thinks.then(|| pb::part::Kind::Reasoning(format!("thought {number}")));
    let kinds = thought.into_iter().chain([pb::part::Kind::ToolCall(Default::default())]);
    let parts = kinds.map(|kind| pb::Part { kind: Some(kind), ..Default::default() }).collect();
    let attachments = vec![image(number); images];
    let result = CallResult { text: format!("result {number}"), attachments, is_error: false };
    Arc::new(Message::Turn { source: "own".into(), parts, results: vec![result] })
}

fn prompt(turns: impl IntoIterator<Item = Arc<Message>>, tools: usize) -> Prompt {
    let task = Arc::new(Message::User { text: "task".into(), attachments: Vec::new() });
    let tool = |number| {
        let parameters = RawValue::from_string(r#"{"type":"object"}"#.into()).unwrap();
        Arc::new(ToolSpec { alias: format!("t{number}"), description: String::new(), parameters })
    };
    let messages = [task].into_iter().chain(turns).collect();
    Prompt { messages, tools: (0..tools).map(tool).collect(), ..Default::default() }
}

fn cured(prompt: &Prompt, cures: &[pb::Cure]) -> Prompt {
    let mut prompt = prompt.clone();
    apply(&mut prompt, &mut cures.to_vec(), "model", |_| false);
    prompt
}

#[test]
fn a_provider_that_refuses_everything_exhausts_the_cures_soon() {
    use Culprit::*;
    let culprits = [AnyImage, OneImage, ImageCount, Reasoning, Schema, ToolCount, Content, Unknown];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let turns: Vec<_> =
            (0..rng.u8(..50)).map(|n| turn(n, rng.bool(), rng.usize(..3))).collect();
        let (whole, culprit) = (prompt(turns, rng.usize(..200)), rng.choice(culprits).unwrap());
        let mut cures = Vec::new();
        let refusals = (0..100).find(|_| {
            let sent = cured(&whole, &cures);
            let next = for_culprit(culprit, "tools.0.input_schema", &sent, &cures)
                .or_else(|| guess(&sent, &cures))
                .filter(|cure| cure.kind() != CureKind::TextHistory);
            next.map(|cure| add(&mut cures, cure)).is_none()
        });
        assert!(refusals.is_some_and(|count| count < 48), "seed {seed}: {refusals:?}, {cures:?}");
    }
}

#[test]
fn a_limit_on_images_keeps_the_newest() {
    let whole = prompt((1..=4).map(|number| turn(number, false, 1)), 0);
    let cure = for_culprit(Culprit::ImageCount, "", &whole, &[]).unwrap();
    let sent = cured(&whole, &[cure]);
    let contents = sent.messages.iter().flat_map(|message| message.contents());
    let images: Vec<_> = contents.flat_map(|(_, images)| images.to_vec()).collect();
    assert_eq!(images, [image(3), image(4)]);
}

#[test]
fn the_refused_tool_is_found_in_each_providers_words() {
    for (words, subjects) in [
        ("Invalid schema for function 't2': array schema missing items", &["t2"][..]),
        ("tools.1.custom.input_schema: does not support oneOf", &["t1"]),
        ("Unknown name at 'tools[0].function_declarations[3].parameters'", &["t3"]),
        ("tools.99.custom.input_schema", &[]),
        ("JSON schema conversion failed", &[]),
    ] {
        let cure = for_culprit(Culprit::Schema, words, &prompt([], 4), &[]).unwrap();
        assert_eq!(cure.kind(), CureKind::PlainSchemas);
        assert_eq!(cure.subjects, subjects, "{words}");
    }
}

#[test]
fn only_models_that_bind_their_reasoning_lose_it_unasked() {
    for (model, binds) in [
        ("claude-sonnet-5-6", true),
        ("anthropic/claude-opus-5.5", true),
        ("eu.anthropic.claude-fable-5-1-v1:0", true),
        ("claude-haiku-4-5-20251001", false),
        ("claude-3-7-sonnet-latest", false),
        ("gpt-5.6", false),
    ] {
        let mut cures = Vec::new();
        apply(&mut prompt([turn(1, true, 0)], 0), &mut cures, model, |_| false);
        assert_eq!(find(&cures, CureKind::NoStaleReasoning).is_some(), binds, "{model}");
    }
}
