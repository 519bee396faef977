//! `ask_user`, and an MCP server's `input_required`.

use pb::Verdict;
use tonic::Code;

use super::{BUILTINS, answer};
use crate::support::*;

#[tokio::test]
async fn a_caller_answers_a_question_after_a_kill_and_still_cannot_approve() {
    let ask = calls("ask_user", json!({ "question": "Which order?", "options": ["7", "8"] }));
    let turns =
        [ask, calls("refund", "{}"), calls("ask_user", r#"{"question":"Why?"}"#), says("Done.")];
    let world =
        World::with(turns).agent(BUILTINS).token("app", "default", &["caller"]).start().await;
    let run = world.start_run_as(Credentials::of("app"), message("Refund")).await;
    let question = run.next_approval().await;
    let asked = question.question.clone().unwrap();
    assert_eq!((question.kind(), question.expires_at), (pb::ApprovalKind::Question, None));
    assert_eq!(
        (&*asked.text, asked.options),
        ("Which order?", vec!["7".to_owned(), "8".to_owned()])
    );
    assert_eq!(run.paused().await.lease_holder, "");

    world.restart_both().await;
    let approving = persist("a refusal", async || {
        match world.client().decide(question.verdict(Verdict::Approve)).await {
            Err(status) if status.code() == Code::Unavailable => Err(status),
            other => Ok(other),
        }
    });
    assert_contains(&refused(approving.await, Code::InvalidArgument, "INVALID_REQUEST"), "RESPOND");
    refused(answer(&question, " ").await, Code::InvalidArgument, "INVALID_REQUEST");
    assert_eq!(answer(&question, "Neither: 9").await.unwrap().decisions[0].by, "app");

    let approval = run.next_approval().await;
    assert_eq!(world.provider.last_request().results(), ["Neither: 9"]);
    refused(answer(&approval, "paid").await, Code::PermissionDenied, "MISSING_ROLE");
    refused(
        approval.decide(approval.verdict(Verdict::Deny)).await,
        Code::PermissionDenied,
        "MISSING_ROLE",
    );
    world.client().decide(approval.verdict(Verdict::Approve)).await.unwrap();
    run.next_approval().await.deny("Private").await;
    assert_eq!(run.answer().await, "Done.");
    assert_contains(world.provider.last_request().results()[2], "declined to answer. Private");
    world.check_history().await;
}

const SERVER: &str = r#"
from typing import Annotated
from pydantic import BaseModel
from mcp.server.mcpserver import Elicit, MCPServer, Resolve

class Seats(BaseModel):
    seats: int

def how_many() -> Elicit[Seats]:
    return Elicit("How many seats?", Seats)

server = MCPServer("booking")

@server.tool()
def book(train: str, wanted: Annotated[Seats, Resolve(how_many)]) -> str:
    print(train, wanted.seats, file=open("booked", "a"))
    return f"Booked {wanted.seats} on {train}."

server.run()
"#;

#[tokio::test]
#[ignore = "needs python3 with the mcp package"]
async fn the_official_servers_input_required_is_a_question_and_the_approval_still_holds() {
    let turns = [calls("rail__book", r#"{"train":"ICE 5"}"#), says("Done.")];
    let world = World::with(turns)
        .config("mcp.rail.command = ['python3', '$DIR/server.py']")
        .prepare()
        .await;
    std::fs::write(world.path("server.py"), SERVER).unwrap();
    world.start_store().await;
    world.start_runner().await;
    let run = world.send("Book").await;
    run.next_approval().await.approve().await;
    let question = run.next_approval().await;
    assert_eq!(question.question.as_ref().unwrap().text, "How many seats?");
    assert_eq!(run.paused().await.lease_holder, "");

    let why = refused(answer(&question, "two").await, Code::InvalidArgument, "INVALID_REQUEST");
    assert_contains(&why, "integer");
    answer(&question, "2").await.unwrap();
    assert_eq!(run.result("rail.book").await.text, "Booked 2 on ICE 5.");
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(std::fs::read_to_string(world.path("booked")).unwrap(), "ICE 5 2\n");
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 2);
    world.check_history().await;
}
