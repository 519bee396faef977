//! Against a server that speaks all three APIs, such as llama.cpp.

use super::*;

async fn calls_then_answers(api: Api) {
    let url = std::env::var("FERMATA_TEST_MODEL_URL").expect("FERMATA_TEST_MODEL_URL is not set");
    let model = model(api, &url, "temperature = 0\nmax_output_tokens = 64");
    let question = user("What is the weather in Paris?");
    let mut prompt = Prompt { tools: vec![weather_tool()], ..prompt(&[question]) };

    let turn = model.respond(&prompt, &|_, _| {}).await.unwrap();
    let Some(Kind::ToolCall(call)) = &turn.parts.last().unwrap().kind else { panic!("{turn:?}") };
    assert_eq!(call.tool, "get_weather");
    assert_eq!(call.raw_arguments.parse::<Value>().unwrap(), json!({ "city": "Paris" }));
    assert!(turn.usage.input_tokens > 0 && turn.usage.output_tokens > 0, "{turn:?}");

    prompt.messages.push(answered(model.source(), turn.parts, "18 degrees and sunny").into());
    let streamed = Mutex::new(String::from("text "));
    let on_delta = |channel, text: &str| {
        if channel == Channel::Text {
            streamed.lock().push_str(text);
        }
    };
    let turn = model.respond(&prompt, &on_delta).await.unwrap();
    let streamed = streamed.into_inner();
    assert!(streamed.contains("18") && lines(&turn).contains(&streamed), "{turn:?}");

    // Whatever the model says next, the server must take a turn of text back.
    prompt
        .messages
        .extend([answered(model.source(), turn.parts, "").into(), user("Thanks").into()]);
    model.respond(&prompt, &|_, _| {}).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a model server at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_calls_then_answers_by_chat_completions() {
    calls_then_answers(Api::Chat).await;
}

#[tokio::test]
#[ignore = "needs a model server at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_calls_then_answers_by_messages() {
    calls_then_answers(Api::Anthropic).await;
}

#[tokio::test]
#[ignore = "needs a model server at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_calls_then_answers_by_responses() {
    calls_then_answers(Api::Responses).await;
}
