//! Typed output.

use tonic::Code;

use super::reason;
use crate::support::*;

const SCHEMA: &str =
    r#"{"type":"object","properties":{"total":{"type":"number"}},"required":["total"]}"#;
const EXACT: &str = r#"{"total":12345678901234567890.10}"#;

fn typed(text: &str) -> pb::StartRunRequest {
    pb::StartRunRequest { output_schema_json: SCHEMA.into(), ..message(text) }
}

#[tokio::test]
async fn the_answer_fits_digit_for_digit_on_each_api_beside_tools_and_through_a_kill() {
    for api in Api::ALL {
        let early = calls("refund", "{}").calls("final_answer", r#"{"total":1}"#);
        let turns = [
            early,
            thinks("Now.").calls("final_answer", EXACT),
            says(&format!("```json\n{EXACT}\n```")),
        ];
        let world = World::with(turns).api(api).start().await;
        let run = world.start_run(typed("Go")).await;
        let approval = run.next_approval().await;
        world.restart_runner().await;
        approval.approve().await;
        assert_eq!(run.finished().await.output_json, EXACT, "{api:?}");
        assert_contains(&run.result("final_answer").await.text, "cannot stand beside");

        let again = world
            .start_run(pb::StartRunRequest { session_id: run.session_id.clone(), ..typed("Again") })
            .await;
        assert_eq!(again.finished().await.output_json, EXACT, "a text that fits will do");
        assert!(world.provider.last_request().body.get("tool_choice").is_none());
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_misfit_is_asked_again_twice_with_the_reason_and_then_fails() {
    let turns =
        [calls("final_answer", r#"{"total":"many"}"#), says("About ten."), says("{}"), says(EXACT)];
    let world = World::with(turns).agent(&format!("output_schema = '{SCHEMA}'")).start().await;
    let run = world.send("Go").await;
    assert_eq!(reason(&run).await, (pb::RunStatus::Failed, "INVALID_OUTPUT".into()));
    let (end, requests) = (run.finished().await, world.provider.requests());
    assert_eq!((requests.len(), &*end.output_json), (3, ""));
    assert_contains(requests[1].user_texts().last().unwrap(), r#""many" is not of type "number""#);
    assert_contains(requests[2].user_texts().last().unwrap(), "not JSON");
    assert_contains(&end.error.unwrap().message, r#""total" is a required property"#);
    assert_eq!(run.retry().await.finished().await.output_json, EXACT);
    world.check_history().await;
}

#[tokio::test]
async fn an_invalid_schema_is_refused_and_stores_nothing() {
    let world = World::start([]).await;
    for schema in ["{", "[]", r#"{"type":"thing"}"#, r#"{"$ref":"http://127.0.0.1:9/x"}"#] {
        let request = pb::StartRunRequest { output_schema_json: schema.into(), ..message("Go") };
        let why = refused(
            world.client().start_run(request).await,
            Code::InvalidArgument,
            "INVALID_REQUEST",
        );
        assert_contains(&why, "output_schema_json");
    }
    assert!(world.stored_logs().await.is_empty());
}
