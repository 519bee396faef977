//! The window, imports and repair: the model always gets a history that it can use.

use pb::{IfBusy, Outcome, Role, RunStatus};

use crate::support::*;

const TASK: &str = "Audit every page of the ledger";

/// Reads pages, each named after the newest that the prompt shows, and then stops.
fn reader(pages: usize) -> Script {
    script(move |request| {
        let newest = request
            .arguments()
            .last()
            .map(|json| serde_json::from_str::<serde_json::Value>(json).unwrap());
        match newest.map_or(0, |arguments| arguments["page"].as_u64().unwrap() as usize) {
            page if page < pages => calls("lookup", json!({ "page": page + 1 })),
            _ => says("Audited."),
        }
    })
}

#[tokio::test]
async fn open_calls_get_one_outcome_each_after_a_message_a_cancel_or_a_crash() {
    for (api, upset, sent, unsent) in [
        (Api::Chat, "message", Outcome::Ok, Outcome::Superseded),
        (Api::Anthropic, "cancel", Outcome::Unknown, Outcome::Cancelled),
        (Api::Responses, "crash", Outcome::Unknown, Outcome::Denied),
    ] {
        let world = World::with(script(|_| says("Fine."))).api(api).start().await;
        world.provider.interject([says("Both.").calls("lookup", "{}").calls("refund", "{}")]);
        let lookup = world.tools.hold("lookup");
        let run = world.send("Look it up and refund it").await;
        let approval = run.next_approval().await;
        lookup.reached(1).await;
        match upset {
            "message" => {
                run.send("Never mind", IfBusy::Steer).await;
                lookup.open();
            }
            "cancel" => run.cancel().await,
            _ => {
                world.restart_runner().await;
                approval.deny("no").await;
            }
        }

        run.finished().await;
        assert_eq!(
            (run.result("lookup").await.outcome(), run.result("refund").await.outcome()),
            (sent, unsent)
        );
        for text in ["One more", "And another"] {
            assert_eq!(run.follow_up(text).await.answer().await, "Fine.");
            assert_eq!(world.provider.last_request().results().len(), 2);
        }
        world.check_history().await;
    }
}

#[tokio::test]
async fn the_task_is_still_in_the_prompt_after_100_tool_turns() {
    let world =
        World::with(reader(100)).agent("history_max_chars = 6000\nmax_steps = 101").start().await;
    world.tools.reply("lookup", 200, &"é".repeat(500));
    assert_eq!(world.send(TASK).await.answer().await, "Audited.");

    let requests = world.provider.requests();
    for request in &requests {
        assert_contains(request.user_texts()[0], TASK);
        assert!(request.text().chars().count() <= 6_000 + request.items.len());
    }
    assert_contains(&requests[100].text(), "omitted");
    let extends = |pair: &&[std::sync::Arc<Request>]| pair[1].items.starts_with(&pair[0].items);
    assert!(
        requests.windows(2).filter(extends).count() >= 60,
        "the window moves in strides, for prompt caches"
    );
    assert_eq!(world.times_called("lookup"), 100);
    world.check_history().await;
}

#[tokio::test]
async fn twice_the_turns_store_about_twice_the_bytes() {
    let stored_after = async |turns| {
        let world = World::with(reader(turns))
            .agent("history_max_chars = 20000\nmax_steps = 300")
            .start()
            .await;
        world.tools.reply("lookup", 200, &"x".repeat(32_000));
        let run = world.send(TASK).await;
        // On a loaded machine the whole run can outlast one deadline.
        for pages in (20..turns).step_by(20) {
            world.tools.called("lookup", pages).await;
        }
        run.answer().await;
        world.check_history().await;
        world.store().stop().await;
        // The records, since the files' sizes depend on when sled happened to split its pages.
        let engine = fermata_state_store::engine::SledEngine::open(&world.path("data")).unwrap();
        let bytes_of = async |kinds| -> usize {
            let records = crate::back_office::records(&engine, kinds).await;
            records.iter().map(|(key, record)| key.len() + record.value.len()).sum()
        };
        assert!(bytes_of("H").await < 1000, "the head is written again at every step");
        bytes_of("ABCEHIPU").await as f64
    };
    let (short, long) = tokio::join!(stored_after(100), stored_after(200));
    assert!(
        short > 3_200_000.0 && (1.5..2.6).contains(&(long / short)),
        "{short} and {long} bytes"
    );
}

#[tokio::test]
async fn a_turn_of_ten_calls_stays_or_goes_whole_in_every_window() {
    let ten = (1..10).fold(calls("lookup", "{}"), |turn, _| turn.calls("lookup", "{}"));
    let sizes = [1, 300, 600, 1_000, 1_500, 2_500, 4_000, 10_000];
    let agent = |size| {
        format!(
            "agents.w{size} = {{ model = 'main', tools = ['lookup'], history_max_chars = {size}, result_max_chars = 1 }}\n"
        )
    };
    let world =
        World::with(script(|_| says("Fine."))).config(&sizes.map(agent).concat()).start().await;
    world.tools.reply("lookup", 200, &"x".repeat(200));
    world.provider.interject([ten]);
    let run = world.send(TASK).await;
    run.answer().await;

    let mut shown = Vec::new();
    for size in sizes {
        let request = pb::StartRunRequest {
            agent: format!("w{size}"),
            ..run.message("More", IfBusy::Reject)
        };
        world.start_run(request).await.answer().await;
        shown.push(world.provider.last_request().results().len());
    }
    shown.dedup();
    assert_eq!(shown, [0, 10]);
    world.check_history().await;
}

#[tokio::test]
async fn a_context_overflow_shrinks_the_window() {
    let model = script(|request| match request.results().len() {
        0 => calls("lookup", "{}"),
        _ if request.text().len() < 10_000 => says("Read."),
        _ => fails(400, "This model's maximum context length is 2500 tokens."),
    });
    let world = World::start(model).await;
    world.tools.reply("lookup", 200, &"x".repeat(40_000));
    let run = world.send(TASK).await;

    assert_eq!(run.answer().await, "Read.");
    assert_eq!(world.provider.requests()[1].results()[0].len(), 40_000);
    assert_eq!(run.result("lookup").await.text.len(), 40_000, "the log stays whole");
    world.check_history().await;
}

#[tokio::test]
async fn a_run_whose_smallest_prompt_overflows_fails_and_says_why() {
    let world =
        World::start(script(|_| fails(400, "prompt is too long: 9000 tokens > 8000 maximum")))
            .await;
    let finished = world.send(&"word ".repeat(9_000)).await.finished().await;

    assert_eq!(finished.status(), RunStatus::Failed);
    assert_contains(&finished.error.unwrap().message, "prompt is too long");
    assert!(world.provider.requests().len() <= 2);
    world.check_history().await;
}

#[tokio::test]
async fn read_result_reaches_what_the_window_cut() {
    let model = script(|request| {
        let id = request
            .items
            .iter()
            .find_map(|item| if let Item::Call { id, .. } = item { Some(id) } else { None });
        match (request.turns(), id) {
            (0, _) => calls("lookup", "{}"),
            (1, id) => calls("read_result", json!({ "call_id": id, "offset": 29_990 })),
            _ => says("Found."),
        }
    });
    let world = World::with(model).agent("history_max_chars = 10000").start().await;
    world.tools.reply("lookup", 200, &("ü".repeat(30_000) + "the needle"));
    assert_eq!(world.send(TASK).await.answer().await, "Found.");

    let requests = world.provider.requests();
    let offered = |request: &Request| request.tools.contains(&"read_result".to_owned());
    assert_eq!((offered(&requests[0]), offered(&requests[1])), (false, true));
    assert!(requests[1].results()[0].ends_with("[... 26010 chars omitted]"));
    assert_contains(requests[2].results()[1], "the needle");
    assert_eq!(world.times_called("lookup"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn an_imported_history_is_closed_and_grants_no_approval() {
    let said = |role: Role, text: &str| pb::HistoryMessage {
        role: role.into(),
        text: text.into(),
        ..Default::default()
    };
    let call = |id: &str| pb::ToolCall {
        call_id: id.into(),
        tool: "refund".into(),
        arguments_json: r#"{"order":7}"#.into(),
        ..Default::default()
    };
    let history = vec![
        said(Role::User, "Refund order 7"),
        pb::HistoryMessage {
            tool_calls: vec![call("paired"), call("unpaired")],
            ..said(Role::Assistant, "")
        },
        pb::HistoryMessage { call_id: "paired".into(), ..said(Role::Tool, "declined by the bank") },
    ];
    for mode in ["history = 'native'", "history = 'text'\nresume = 'reissue'"] {
        let world =
            World::with(script(|_| calls("refund", r#"{"order":7}"#))).agent(mode).start().await;
        let request = pb::StartRunRequest {
            session_id: "old".into(),
            history: history.clone(),
            ..message("Try again")
        };
        let run = world.start_run(request.clone()).await;
        run.next_approval().await;

        let prompt = world.provider.last_request().text().to_lowercase();
        for wanted in ["refund order 7", "declined by the bank", "unknown", "try again"] {
            assert_contains(&prompt, wanted);
        }
        assert_eq!(world.tools.ledger(), []);
        refused(
            world.client().start_run(request).await,
            tonic::Code::FailedPrecondition,
            "SESSION_EXISTS",
        );
        world.check_history().await;
    }
}

#[tokio::test]
async fn arguments_are_repaired_before_rules_and_people_see_them() {
    let rule = r#"rules = [{ tool = "deploy", when = "args.env == 'prod'", action = "deny" }]"#;
    let turn = calls("deploy", json!(r#"{"env":"prod"}"#))
        .calls("refund", r#"{"order":7}]}"#)
        .calls("lookup", r#"{"page":1,"page":2}"#);
    let world = World::with([turn, says("Done.")]).agent(rule).start().await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    assert_eq!(approval.arguments_json, r#"{"order":7}"#);
    approval.approve().await;

    run.answer().await;
    assert_eq!(run.result("deploy").await.outcome(), Outcome::Denied);
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Error);
    assert_eq!((world.tools.ledger().len(), world.times_called("refund")), (1, 1));
    world.check_history().await;
}

#[tokio::test]
async fn an_overflow_cuts_even_the_newest_short_results_in_either_mode() {
    for mode in ["native", "text"] {
        let model = script(|request| match request.text() {
            text if !text.contains("xxxx") => {
                (0..5).fold(calls("lookup", "{}"), |turn, _| turn.calls("lookup", "{}"))
            }
            text if text.len() < 16_000 => says("Read."),
            _ => fails(400, "This model's maximum context length is 4000 tokens."),
        });
        let world = World::with(model).agent(&format!("history = '{mode}'")).start().await;
        world.tools.reply("lookup", 200, &"x".repeat(3_900));
        assert_eq!(world.send(TASK).await.answer().await, "Read.");
        world.check_history().await;
    }
}
