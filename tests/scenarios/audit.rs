//! Runs and decisions can be found, exported, and kept when their content is erased.

use serde_json::Value;

use crate::{
    back_office::{back_up, office, restore},
    cli::ask,
    fixtures::{fixture, unpack},
    support::*,
};

/// The message is the refund's arguments, or "Fail".
fn shop() -> Setup {
    World::with(script(|request| match (request.user_texts()[0], request.turns()) {
        ("Fail", _) => fails(401, "Bad key"),
        ("Hello", _) => says("Hello."),
        (arguments, 0) => calls("refund", arguments),
        _ => says("Done."),
    }))
}

async fn begin<'w>(world: &'w World, session: &str, customer: &str, text: &str) -> Run<'w> {
    let labels = [("customer".to_owned(), customer.to_owned())].into();
    let request = pb::StartRunRequest { session_id: session.into(), labels, ..message(text) };
    let run = world.start_run(request).await;
    run.wait().await;
    run
}

/// Takes them one to a page.
async fn runs(world: &World, filter: pb::ListRunsRequest) -> Vec<pb::Run> {
    let (mut request, mut all) = (pb::ListRunsRequest { page_size: 1, ..filter }, Vec::new());
    loop {
        let page = world.client().list_runs(request.clone()).await.unwrap().into_inner();
        all.extend(page.runs);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return all;
        }
    }
}

pub async fn exported(world: &World, flags: &[&str]) -> Vec<Value> {
    let out = ask(world, &[&["approvals", "export", "--format", "jsonl"], flags].concat()).await;
    out.with(0).out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn runs_are_listed_latest_first_by_status_session_label_and_time() {
    let world = shop().start().await;
    let first = begin(&world, "a", "ada", "Hello").await;
    let failed = begin(&world, "b", "bo", "Fail").await;
    let second = begin(&world, "a", "ada", "Hello").await;
    let waiting = begin(&world, "c", "bo", "{}").await;
    let queued = waiting.send("Later", pb::IfBusy::Queue).await;
    queued.cancel().await;

    let any = pb::ListRunsRequest::default;
    let all = runs(&world, any()).await;
    let ids = |runs: Vec<pb::Run>| runs.into_iter().map(|run| run.run_id).collect::<Vec<_>>();
    let labels = [("customer".to_owned(), "bo".to_owned())].into();
    let (since, until) = (all[2].finished_at, all[0].finished_at);
    for (filter, wanted) in [
        (any(), vec![&queued, &second, &failed, &first]),
        (pb::ListRunsRequest { status: pb::RunStatus::Failed.into(), ..any() }, vec![&failed]),
        (pb::ListRunsRequest { session_id: "a".into(), ..any() }, vec![&second, &first]),
        (pb::ListRunsRequest { labels, ..any() }, vec![&queued, &failed]),
        (pb::ListRunsRequest { since, until, ..any() }, vec![&second, &failed]),
        (pb::ListRunsRequest { since: until, until: since, ..any() }, vec![]),
        (pb::ListRunsRequest { agent: "other".into(), ..any() }, vec![]),
    ] {
        let wanted: Vec<_> = wanted.iter().map(|run| run.id.clone()).collect();
        assert_eq!(ids(runs(&world, filter.clone()).await), wanted, "{filter:?}");
    }
    assert_eq!((all[0].started_at, &*all[2].text, &*all[2].agent), (None, "Fail", "ops"));
    let table = ask(&world, &["runs", "list", "--status", "failed"]).await.with(0).out;
    assert!(table.contains(&failed.id) && table.contains("Bad key") && !table.contains(&first.id));
    let forged = pb::ListRunsRequest { page_token: "?".into(), ..any() };
    refused(
        world.client().list_runs(forged).await,
        tonic::Code::InvalidArgument,
        "INVALID_REQUEST",
    );
    world.check_history().await;
}

#[tokio::test]
async fn sessions_are_listed_newest_first_before_and_after_they_are_indexed() {
    let world = shop().start().await;
    for (session, customer) in [("b", "ada"), ("c", "bo"), ("a", "ada"), ("b", "ada")] {
        begin(&world, session, customer, "Hello").await;
    }
    let newest = async |customer: Option<&str>| {
        let labels =
            customer.map(|it| ("customer".to_owned(), it.to_owned())).into_iter().collect();
        let mut request = pb::ListSessionsRequest {
            labels,
            newest_first: true,
            page_size: 1,
            ..Default::default()
        };
        let mut ids = String::new();
        loop {
            let page = world.client().list_sessions(request.clone()).await.unwrap().into_inner();
            ids.extend(page.sessions.into_iter().map(|session| session.id));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return ids;
            }
        }
    };
    for _ in 0..2 {
        assert_eq!([newest(None).await, newest(Some("ada")).await], ["bac", "ba"]);
        world.store().logged("the sessions are indexed").await;
    }
    world.check_history().await;
}

#[tokio::test]
async fn an_export_says_who_decided_what_was_proposed_what_ran_and_how_it_ended() {
    let world = shop().start().await;
    let edited = begin(&world, "edited", "ada", r#"{"order":500}"#).await;
    edited.next_approval().await.edit(r#"{"order":150}"#).await.unwrap();
    edited.answer().await;
    let denied = begin(&world, "-denied", "bo", r#"{"order":2}"#).await;
    denied.next_approval().await.deny("=HYPERLINK(\"x\")\nNo, Zoë").await;
    denied.answer().await;
    let withdrawn = begin(&world, "withdrawn", "bo", r#"{"order":3}"#).await;
    withdrawn.cancel().await;

    let rows = exported(&world, &[]).await;
    let fields = ["verdict", "proposed_arguments_json", "sent_arguments_json", "outcome", "by"];
    assert_eq!(
        rows.iter().map(|row| fields.map(|name| row[name].as_str().unwrap())).collect::<Vec<_>>(),
        [
            ["VERDICT_APPROVE", r#"{"order":500}"#, r#"{"order":150}"#, "OUTCOME_OK", "anonymous"],
            ["VERDICT_DENY", r#"{"order":2}"#, "", "OUTCOME_DENIED", "anonymous"],
        ]
    );
    let time = rows[1]["time"].as_str().unwrap();
    assert_eq!(exported(&world, &["--since", time]).await, rows[1..]);
    assert_eq!(exported(&world, &["--until", time]).await, rows[..1]);

    let sheet = ask(&world, &["approvals", "export"]).await.with(0).out;
    let cells: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(sheet.as_bytes()).deserialize().map(Result::unwrap).collect();
    let shown = ["verdict", "outcome", "reason", "session_id"].map(|name| &*cells[1][name]);
    assert_eq!(shown, ["deny", "denied", "'=HYPERLINK(\"x\")\nNo, Zoë", "'-denied"]);
    world.check_history().await;
}

#[tokio::test]
async fn erasing_a_customer_keeps_who_decided_what_and_when_also_in_a_backup() {
    const SECRET: &str = "quetzal";
    let world = shop().start().await;
    world.tools.reply("refund", 200, SECRET);
    let arguments = json!({ "note": SECRET }).to_string();
    let done = begin(&world, "done", SECRET, &arguments).await;
    let approval = done.next_approval().await;
    let (request_id, reason) = ("mine".to_owned(), SECRET.to_owned());
    let vote = pb::DecideRequest { request_id, reason, ..approval.verdict(pb::Verdict::Approve) };
    approval.decide(vote.clone()).await.unwrap();
    done.answer().await;
    let busy = begin(&world, "busy", SECRET, &arguments).await;
    begin(&world, "other", "bo", "Hello").await;
    let before = exported(&world, &[]).await;

    let erase = ["sessions", "delete", "--label", "customer=quetzal", "--json"];
    let planned = ask(&world, &[&erase[..], &["--dry-run"]].concat()).await.with(0).json();
    assert_eq!(exported(&world, &[]).await, before);
    let partly = ask(&world, &erase).await.with(4).json();
    assert_eq!((&partly, &partly["busy_session_ids"]), (&planned, &json!(["busy"])));
    busy.cancel().await;
    busy.finished().await;
    assert_eq!(ask(&world, &erase).await.with(0).json()["deleted_session_ids"], json!(["busy"]));

    let after = exported(&world, &[]).await;
    for kept in ["time", "by", "verdict", "tool", "rule", "approval_id", "sent", "outcome"] {
        assert_eq!(after[0][kept], before[0][kept], "{kept}");
    }
    assert_eq!(after[0]["erased"], true);
    assert_eq!(approval.decide(vote).await.unwrap().state(), pb::ApprovalState::Approved);
    let is_gone =
        async || (!String::from_utf8_lossy(&world.stored_bytes()).contains(SECRET)).then_some(());
    world.store().logged("compacted the data folder").await;
    let backup = back_up(&world).await.unwrap();
    assert!(!String::from_utf8_lossy(&backup).contains(SECRET));
    world.restart_store().await;
    eventually("the texts to leave the disk", is_gone).await;

    let copy = shop().start().await;
    restore(&copy, &backup).await.unwrap();
    assert_eq!(exported(&copy, &[]).await, after);
    let left = runs(&copy, Default::default()).await;
    assert_eq!(left.iter().map(|run| &run.session_id).collect::<Vec<_>>(), ["other"]);
}

#[tokio::test]
async fn what_the_first_release_stored_is_listed_too() {
    let (opened, restored) = tokio::join!(office().prepare(), office().start());
    unpack(&std::fs::read_to_string(fixture("v1", "sled.txt")).unwrap(), &opened.path("data"));
    opened.start_store().await;
    opened.start_runner().await;
    restore(&restored, &std::fs::read(fixture("v1", "backup.bin")).unwrap()).await.unwrap();
    for world in [opened, restored] {
        let decisions = exported(&world, &[]).await;
        assert!(decisions.iter().any(|it| it["sent"] == true && it["outcome"] == "OUTCOME_OK"));
        let runs = runs(&world, Default::default()).await;
        let oldest = runs.last().unwrap();
        assert_eq!((oldest.status(), &*oldest.agent), (pb::RunStatus::Completed, "ops"));
    }
}

#[tokio::test]
async fn usage_is_divided_into_intervals() {
    let world = shop().start().await;
    begin(&world, "a", "ada", "Hello").await;
    let usage = async |seconds| {
        let (since, interval) =
            (Some(Default::default()), Some(pb::Duration { seconds, nanos: 0 }));
        world.client().get_usage(pb::GetUsageRequest { since, until: None, interval }).await
    };
    let found = usage(86_400).await.unwrap().into_inner();
    let [day] = &found.intervals[..] else { panic!("{found:?}") };
    assert_eq!((day.usage, day.start.unwrap().seconds % 86_400), (found.usage, 0));
    refused(usage(0).await, tonic::Code::InvalidArgument, "INVALID_REQUEST");
}
