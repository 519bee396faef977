//! Any runner serves any session, and runners share the work.

use std::collections::BTreeMap;

use futures::future::join_all;
use pb::{watch_approvals_response, watch_session_response::Response};
use tonic::Streaming;

use crate::support::*;

on_both_engines!(
    an_answer_streams_to_watchers_on_other_runners,
    a_held_run_is_decided_steered_and_cancelled_through_another_runner,
    approvals_are_watched_from_another_runner,
    runs_past_max_runs_wait_in_the_store_for_any_runner,
    a_runner_takes_only_sessions_of_its_own_agents,
);

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn stores_that_start_at_once_share_one_postgres_database() {
    let fleet = Fleet::start(World::with([says("Hello.")]), Engine::Postgres, 5).await;
    for place in 0..5 {
        let runner = fleet.start_runner_via(&fleet.store_at(place).url).await;
        assert_eq!(fleet.start_on(&runner, message("Hi")).await.answer().await, "Hello.");
    }
    for place in 0..5 {
        let mut store = fleet.store_at(place).store_client();
        let page = store.list_sessions(pb::ListSessionsRequest::default()).await.unwrap();
        assert_eq!(page.into_inner().sessions.len(), 5);
    }
    fleet.check_history().await;
}

struct Watcher {
    stream: Streaming<pb::WatchSessionResponse>,
    text: String,
    events: Vec<pb::Event>,
}

impl Watcher {
    async fn join(runner: &Server, run: &Run<'_>) -> Self {
        let stream = runner.client().watch_session(run.watch_request(0)).await.unwrap();
        Self { stream: stream.into_inner(), text: String::new(), events: Vec::new() }
    }

    async fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            match next(&mut self.stream).await.response.unwrap() {
                Response::Event(event) => self.events.push(event),
                Response::Delta(delta) => {
                    assert_eq!(delta.offset, self.text.len() as u64);
                    let Some(pb::delta::Content::Text(text)) = delta.content else { panic!() };
                    self.text += &text;
                }
            }
        }
    }
}

async fn an_answer_streams_to_watchers_on_other_runners(engine: Engine) {
    let [begin, go_on, end] = [(); 3].map(|()| Gate::default());
    // Longer than one notification between stores can be.
    let opening = "Grüße! ".repeat(2000);
    let whole = format!("{opening}Goodbye.");
    let turn = waits(&begin).says(&opening).waits(&go_on).says("Goodbye.").waits(&end);
    let fleet = Fleet::start(World::with([turn]), engine, 3).await;
    let (holder, second, third) =
        tokio::join!(fleet.runner_on(0), fleet.runner_on(1), fleet.runner_on(2));
    let run = fleet.start_on(&holder, message("Hi")).await;

    let mut early = Watcher::join(&second, &run).await;
    begin.open();
    early.read_until(|watcher| watcher.text == opening).await;
    let mut late = Watcher::join(&third, &run).await;
    late.read_until(|watcher| watcher.text == opening).await;
    go_on.open();
    for watcher in [&mut early, &mut late] {
        watcher.read_until(|watcher| watcher.text == whole).await;
    }
    end.open();
    for watcher in [&mut early, &mut late] {
        watcher.read_until(|watcher| !of_kind!(watcher.events, RunFinished).is_empty()).await;
        assert_eq!(watcher.events, fleet.stored_events(&run.session_id).await);
    }
    fleet.check_history().await;
}

async fn a_held_run_is_decided_steered_and_cancelled_through_another_runner(engine: Engine) {
    let answering = Gate::default();
    let turns = [calls("lookup", "{}").calls("refund", json!({ "order": 7 })), waits(&answering)];
    let fleet = Fleet::start(World::with(turns), engine, 2).await;
    let looking_up = fleet.tools.hold("lookup");
    let holder = fleet.runner_on(0).await;
    // The newest runner, which gets the requests below.
    fleet.runner_on(1).await;
    let run = fleet.start_on(&holder, message("Refund order 7")).await;
    looking_up.reached(1).await;
    let holder_id = fleet.holder_of(&run).await;

    run.next_approval().await.approve().await;
    assert_eq!(run.result("refund").await.outcome(), pb::Outcome::Ok);
    assert_eq!(run.send("Be brief", pb::IfBusy::Steer).await.id, run.id);
    looking_up.open();
    answering.reached(1).await;
    assert_eq!(fleet.provider.last_request().user_texts(), ["Refund order 7", "Be brief"]);
    assert_eq!(fleet.holder_of(&run).await, holder_id);
    run.cancel().await;

    assert_eq!(run.finished().await.status(), pb::RunStatus::Cancelled);
    assert_eq!((fleet.times_called("lookup"), fleet.times_called("refund")), (1, 1));
    fleet.check_history().await;
}

async fn approvals_are_watched_from_another_runner(engine: Engine) {
    let turns = [calls("refund", json!({ "order": 7 })), says("Done.")];
    let fleet = Fleet::start(World::with(turns), engine, 2).await;
    let watching = fleet.runner_on(1).await;
    let working = fleet.runner_on(0).await;
    let earlier = fleet.start_on(&working, message("One")).await;
    let pending = earlier.next_approval().await;

    let opened = watching.client().watch_approvals(pb::WatchApprovalsRequest::default()).await;
    let mut stream = opened.unwrap().into_inner();
    let mut told = async || match next(&mut stream).await.response.unwrap() {
        watch_approvals_response::Response::Approval(approval) => Some(approval),
        watch_approvals_response::Response::CaughtUp(_) => None,
    };
    assert_eq!(told().await.as_ref(), Some(&pending.asked));
    assert_eq!(told().await, None);

    let later = fleet.start_on(&working, message("Two")).await;
    let asked = later.next_approval().await;
    assert_eq!(told().await.as_ref(), Some(&asked.asked));
    assert_eq!(Some(asked.approve().await), told().await);
    assert_eq!(Some(pending.deny("Too late").await), told().await);

    tokio::join!(earlier.answer(), later.answer());
    fleet.check_history().await;
}

async fn runs_past_max_runs_wait_in_the_store_for_any_runner(engine: Engine) {
    let answering = Gate::default();
    let setup = World::with([waits(&answering).says("Done.")]).runner_flags(["--max-runs", "2"]);
    let fleet = Fleet::start(setup, engine, 2).await;
    let (first, _) = tokio::join!(fleet.runner_on(0), fleet.runner_on(1));
    let runs = join_all((0..9).map(|_| fleet.start_on(&first, message("Work")))).await;
    answering.reached(4).await;

    let mut held = BTreeMap::<String, usize>::new();
    for run in &runs {
        *held.entry(fleet.holder_of(run).await).or_default() += 1;
    }
    assert_eq!(held.remove(""), Some(5));
    assert_eq!(held.into_values().collect::<Vec<_>>(), [2, 2]);
    fleet.runner_on(1).await;
    answering.reached(6).await;
    assert_eq!(fleet.provider.requests().len(), 6);

    answering.open();
    join_all(runs.iter().map(Run::answer)).await;
    assert_eq!(fleet.provider.requests().len(), 9);
    fleet.check_history().await;
}

async fn a_runner_takes_only_sessions_of_its_own_agents(engine: Engine) {
    const BILLING: &str = "agents.billing = { model = 'main' }";
    let answering = Gate::default();
    let setup = World::with([waits(&answering).says("Done.")]).config(BILLING);
    let fleet = Fleet::start(setup, engine, 2).await;
    let both = fleet.runner_on(0).await;
    fleet.reconfigure("agents.billing = false");
    fleet.runner_on(1).await;
    let invoice = pb::StartRunRequest { agent: "billing".into(), ..message("Invoice") };
    let billing = fleet.start_on(&both, invoice).await;
    let ops = fleet.start_on(&both, message("Deploy")).await;
    answering.reached(2).await;

    both.kill().await;
    answering.open();
    ops.answer().await;
    eventually("the lease's end", async || {
        fleet.holder_of(&billing).await.is_empty().then_some(())
    })
    .await;
    assert_eq!(billing.session().await.state(), pb::SessionState::Running);
    assert_eq!(fleet.provider.requests().len(), 3);

    fleet.reconfigure(BILLING);
    fleet.runner_on(0).await;
    assert_eq!(billing.answer().await, "Done.");
    fleet.check_history().await;
}
