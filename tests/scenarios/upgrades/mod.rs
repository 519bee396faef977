//! The released executable and this one side by side, in the order of an upgrade and out of it.
//! `RELEASED_FERMATA` names the released one, which `.ci/run` builds.

mod compose;
mod features;
mod fields;

use std::{ops::Deref, process::Command};

use compose::{
    an_old_runner_takes_no_question_timer_or_child,
    questions_timers_children_and_schedules_wait_for_a_new_store,
};
use features::{FEATURES, Feature};
use tonic::Code;

use crate::{back_office::*, narrowing::narrowed, previews::QUOTED, resuming, support::*};

macro_rules! with_the_release {
    ($($name:ident),* $(,)?) => {
        with_the_release!(@on sled, Sled, $($name),*);
        with_the_release!(@on postgres, Postgres, $($name),*);
    };
    (@on $module:ident, $engine:ident, $($name:ident),*) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs the released executable in RELEASED_FERMATA"]
            async fn $name() {
                super::$name(crate::support::Engine::$engine).await;
            }
        )*}
    };
}

with_the_release! {
    an_upgrade_in_order_asks_nothing_twice_and_can_be_undone_until_the_runners_follow,
    an_old_runner_is_given_no_session_that_it_does_not_know,
    an_old_store_refuses_newer_data_and_newer_backups,
    a_new_runner_stores_nothing_that_an_old_store_would_drop,
    a_commit_meant_for_a_new_store_is_not_taken_by_an_old_one,
    a_run_that_waits_for_an_upgrade_can_be_cancelled,
    a_changed_vote_does_not_count_twice_in_an_old_store,
    an_edit_through_an_old_runner_keeps_what_the_approval_had,
    a_released_session_is_read_whole_once_and_its_prompts_stay_the_same,
    sessions_that_an_old_store_changed_are_listed_as_they_stand,
    nothing_old_widens_a_narrowed_run_or_takes_a_stored_agents,
    an_old_runner_takes_no_question_timer_or_child,
    questions_timers_children_and_schedules_wait_for_a_new_store,
    a_preview_waits_for_a_new_store_and_is_never_left_out,
}

/// A world whose services are not started yet.
struct Mixed {
    world: World,
    _database: Option<Cluster>,
}

impl Deref for Mixed {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Mixed {
    async fn prepare(engine: Engine, agent: &str) -> Self {
        let turn = |request: &Request| match request.text() {
            text if text.contains("Hello") || text.contains("paid") => says("Done."),
            text if text.contains("Script") && request.turns() > 0 => says("Done."),
            text if text.contains("Script") => calls("script", "{}"),
            _ => calls("refund", "{}"),
        };
        Self::with(engine, World::with(script(turn)).agent(agent)).await
    }

    async fn with(engine: Engine, mut setup: Setup) -> Self {
        let database = (engine == Engine::Postgres).then(Cluster::start);
        if let Some(cluster) = &database {
            setup = setup.database_url(&cluster.url());
        }
        // The first release refuses keys and roles that it does not know.
        let world = setup.config("models.main.price = false").prepare().await;
        if let Ok(tokens) = std::fs::read_to_string(world.path("auth.toml")) {
            let known = tokens.replace(r#", "deployer", "worker""#, "");
            std::fs::write(world.path("auth.toml"), known).unwrap();
        }
        world.tools.reply("refund", 200, "paid");
        Self { world, _database: database }
    }

    async fn start_old_store(&self) -> Server {
        self.launch("store", released(self.store_command(self.store_port()))).await
    }

    async fn start_old_runner(&self) -> Server {
        self.launch("runner", released(self.runner_command(&self.store_port().url()))).await
    }

    async fn begin(&self, feature: &Feature) -> Run<'_> {
        self.provider.interject(feature.first_turn.map(|turn| turn()));
        self.send("Go").await
    }

    /// The run completes, and what its watcher saw is what is stored. Gives that.
    async fn ends_well(&self, run: &Run<'_>) -> Vec<pb::Event> {
        assert_eq!(run.answer().await, "Done.");
        let log = self.stored_events(&run.session_id).await;
        assert_eq!(of_kind!(log, RunFinished), [run.finished().await]);
        assert_eq!(of_kind!(log, ApprovalRequested).len(), 1);
        assert_eq!(
            run.result(&of_kind!(log, ToolCallStarted)[0].tool).await.outcome(),
            pb::Outcome::Ok
        );
        self.check_history().await;
        log
    }
}

/// The same command, for the released executable.
fn released(command: Command) -> Command {
    let program = std::env::var_os("RELEASED_FERMATA").expect("RELEASED_FERMATA is not set");
    let mut old = Command::new(program);
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => old.env(name, value),
            None => old.env_remove(name),
        };
    }
    old.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    old
}

async fn waits_for_upgrade(run: &Run<'_>) {
    let why = eventually("the wait's reason", async || run.session().await.last_error).await;
    assert_eq!(why.reason, "UPGRADE_NEEDED");
    assert_contains(&why.message, "store is upgraded");
}

async fn an_upgrade_in_order_asks_nothing_twice_and_can_be_undone_until_the_runners_follow(
    engine: Engine,
) {
    let world = Mixed::prepare(engine, "").await;
    world.start_old_store().await;
    world.start_old_runner().await;
    let mut runs = Vec::new();
    for text in ["Go", "Go", "Go", "Script"] {
        let run = world.send(text).await;
        runs.push((run.next_approval().await, run));
    }

    // The call is in flight while its store is replaced.
    let gate = world.tools.hold("refund");
    runs[0].0.approve().await;
    gate.reached(1).await;
    world.store().stop().await;
    world.start_store().await;
    gate.open();
    world.ends_well(&runs[0].1).await;
    runs[1].0.edit(r#"{"order":7}"#).await.unwrap();
    world.ends_well(&runs[1].1).await;

    world.store().stop().await;
    world.start_old_store().await;
    assert_eq!(world.send("Hello").await.answer().await, "Done.");
    world.store().stop().await;
    world.start_store().await;

    world.runner().stop().await;
    world.start_runner().await;
    for (approval, run) in &runs[2..] {
        approval.approve().await;
        world.ends_well(run).await;
    }
    assert_eq!(world.tools.ledger().len(), runs.len());
}

async fn an_old_runner_is_given_no_session_that_it_does_not_know(engine: Engine) {
    for feature in FEATURES {
        let world = Mixed::prepare(engine, feature.agent).await;
        let store = world.start_store().await;
        world.start_runner().await;
        let run = world.begin(feature).await;
        let approval = run.next_approval().await;
        run.paused().await;
        world.runner().stop().await;

        world.start_old_runner().await.logged("linked to the store").await;
        approval.approve().await;
        if feature.needs_new_runner {
            store.logged("only an upgraded runner").await;
            // A claim that finds this later session would have found the earlier one too.
            let gate = Gate::default();
            world.provider.interject([waits(&gate).says("Lost.")]);
            let later = world.send("Hello").await;
            gate.reached(1).await;
            world.kill_runner().await;
            world.start_old_runner().await;
            assert_eq!(later.answer().await, "Done.");
            assert_eq!(
                (run.session().await.lease_holder, world.tools.ledger()),
                ("".into(), vec![])
            );
            world.start_runner().await;
        }
        let log = world.ends_well(&run).await;
        assert!((feature.shows)(&log) || !feature.needs_new_runner);
    }
}

async fn an_old_store_refuses_newer_data_and_newer_backups(engine: Engine) {
    let old = Mixed::prepare(engine, "").await;
    old.start_old_store().await;
    for feature in FEATURES {
        let world = Mixed::prepare(engine, feature.agent).await;
        world.start_store().await;
        world.start_runner().await;
        let run = world.begin(feature).await;
        run.next_approval().await.approve().await;
        let log = world.ends_well(&run).await;
        assert!((feature.shows)(&log));

        let restored = restore(&old, &back_up(&world).await.unwrap()).await;
        let why = refused(restored, Code::InvalidArgument, "INVALID_BACKUP");
        assert_contains(&why, "use a newer release");
        world.store().stop().await;
        let refusing = world.spawn("store", released(world.store_command(world.store_port())));
        assert!(!refusing.exited().await.success());
        refusing.logged("use a newer release").await;
        world.start_store().await;
        assert_eq!(world.stored_events(&run.session_id).await, log);
    }
}

async fn a_new_runner_stores_nothing_that_an_old_store_would_drop(engine: Engine) {
    // On PostgreSQL, the old store may also stand beside the runner's own.
    let layouts = [false, true].into_iter().filter(|beside| !beside || engine == Engine::Postgres);
    for (beside, feature) in layouts.flat_map(|beside| FEATURES.iter().map(move |it| (beside, it)))
    {
        let (world, elsewhere) = (Mixed::prepare(engine, feature.agent).await, Port::reserve());
        let port = if beside { &elsewhere } else { world.store_port() };
        let old_store = world.launch("store", released(world.store_command(port))).await;
        if beside {
            world.start_store().await;
        }
        world.start_runner().await.logged("upgrade every store").await;

        let run = world.begin(feature).await;
        if feature.needs_new_store {
            waits_for_upgrade(&run).await;
            old_store.stop().await;
            if !beside {
                world.start_store().await;
            }
        }
        let approval = run.next_approval().await;
        assert_eq!(approval.current().await, approval.asked);
        let decided = approval.edit(r#"{"order":1}"#).await.unwrap();
        assert_eq!(approval.current().await, decided);
        assert_eq!(decided.proposed_arguments_json.is_empty(), !feature.needs_new_store);
        let log = world.ends_well(&run).await;
        assert_eq!((feature.shows)(&log), feature.needs_new_store);
    }
}

async fn a_preview_waits_for_a_new_store_and_is_never_left_out(engine: Engine) {
    let setup = World::with([calls("refund", "{}"), says("Done.")]).config(QUOTED);
    let world = Mixed::with(engine, setup).await;
    world.tools.reply("quote", 200, "Pays 40 EUR");
    world.start_old_store().await;
    world.start_runner().await;
    let run = world.send("Go").await;
    waits_for_upgrade(&run).await;

    world.restart_store().await;
    let approval = run.next_approval().await;
    assert_eq!(approval.preview, "Pays 40 EUR");
    approval.approve().await;
    world.ends_well(&run).await;
}

async fn a_commit_meant_for_a_new_store_is_not_taken_by_an_old_one(engine: Engine) {
    let (world, gate) = (Mixed::prepare(engine, "").await, Gate::default());
    world.start_store().await;
    world.start_runner().await;
    world.provider.interject([waits(&gate).calls("refund", "{}")]);
    let run = world.send("Go").await;
    gate.reached(1).await;
    world.kill_store().await;
    gate.open();

    world.start_old_store().await;
    let approval = run.next_approval().await;
    assert_eq!(approval.current().await, approval.asked);
    approval.approve().await;
    world.ends_well(&run).await;
}

async fn a_run_that_waits_for_an_upgrade_can_be_cancelled(engine: Engine) {
    let (world, gate) = (Mixed::prepare(engine, "").await, Gate::default());
    world.start_store().await;
    world.start_runner().await;
    // The store is rolled back under a commit that it cannot take.
    world.provider.interject([waits(&gate).says(""), says("")]);
    let run = world.send("Go").await;
    gate.reached(1).await;
    world.kill_store().await;
    gate.open();
    world.start_old_store().await;

    waits_for_upgrade(&run).await;
    run.cancel().await;
    assert_eq!(run.finished().await.status(), pb::RunStatus::Cancelled);
    world.check_history().await;
}

async fn a_changed_vote_does_not_count_twice_in_an_old_store(engine: Engine) {
    let setup = World::with([calls("refund", "{}"), says("Done.")])
        .agent("rules = [{ tool = 'refund', action = 'ask', quorum = 3, rememberable = true }]")
        .token("desk", "default", &["delegate"]);
    let world = Mixed::with(engine, setup).await;
    world.start_store().await;
    world.start_old_runner().await;
    let approval = world.send("Go").await.next_approval().await;
    let vote = async |person: &str, remember| {
        let on_behalf_of = person.to_owned();
        let request =
            pb::DecideRequest { on_behalf_of, remember, ..approval.verdict(pb::Verdict::Approve) };
        let mut desk = world.runner().with(Credentials::of("desk")).client();
        desk.decide(request).await.unwrap().into_inner().approval.unwrap().state()
    };
    vote("ada", false).await;
    vote("ada", true).await;
    world.store().stop().await;
    world.start_old_store().await;
    assert_eq!(vote("bo", false).await, pb::ApprovalState::Pending);
    assert_eq!(vote("cy", false).await, pb::ApprovalState::Approved);
}

async fn an_edit_through_an_old_runner_keeps_what_the_approval_had(engine: Engine) {
    let world = Mixed::prepare(engine, "").await;
    world.start_store().await;
    world.start_runner().await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    world.runner().stop().await;
    world.start_old_runner().await;
    approval.edit(r#"{"order":7}"#).await.unwrap();
    let decided =
        of_kind!(world.ends_well(&run).await, ApprovalDecided).remove(0).approval.unwrap();
    assert!(!approval.exact_target_digest.is_empty());
    assert_eq!(decided.exact_target_digest, approval.exact_target_digest);
}

#[tokio::test]
#[ignore = "needs the released executable in RELEASED_FERMATA"]
async fn an_old_store_is_found_although_postgres_hides_its_statements() {
    let mut cluster = Cluster::start();
    cluster.configure("track_activities = off");
    cluster.restart();
    let world = World::with([says("Done.")]).database_url(&cluster.url()).prepare().await;
    let old = world.launch("store", released(world.store_command(&Port::reserve()))).await;
    world.start_store().await;
    let runner = world.start_runner().await;
    runner.logged("upgrade every store").await;
    old.stop().await;
    runner.logged("have been upgraded").await;
}

async fn a_released_session_is_read_whole_once_and_its_prompts_stay_the_same(engine: Engine) {
    let setup = World::with(resuming::refunds_at(&[100, 110])).agent(resuming::AGENT);
    let world = Mixed::with(engine, setup).await;
    resuming::reply_at_length(&world);
    world.start_old_store().await;
    world.start_old_runner().await;
    let (old, upgraded) = (world.send("Read").await, world.send("Read").await);
    upgraded.paused().await;
    for _ in 0..2 {
        old.next_approval().await.approve().await;
    }
    assert_eq!(old.answer().await, "Done.");
    let by_the_release = world.provider.last_request();
    world.store().stop().await;
    world.start_store().await;

    let first = resuming::bytes_to_resume(&world, &upgraded).await;
    let second = resuming::bytes_to_resume(&world, &upgraded).await;
    assert!(second < first / 4, "{first} bytes, and then {second}");
    assert_eq!(upgraded.answer().await, "Done.");
    let request = world.provider.last_request();
    assert_eq!(request.user_texts(), by_the_release.user_texts());
    assert_eq!(request.arguments(), by_the_release.arguments());
    assert_eq!(request.results(), by_the_release.results());
}

async fn sessions_that_an_old_store_changed_are_listed_as_they_stand(engine: Engine) {
    let world = Mixed::prepare(engine, "").await;
    world.start_store().await;
    world.start_old_runner().await;
    let answered = world.send("Go").await;
    let approval = answered.next_approval().await;
    answered.paused().await;
    world.store().stop().await;
    world.start_old_store().await;
    approval.approve().await;
    world.ends_well(&answered).await;
    let waiting = world.send("Go").await;
    waiting.paused().await;
    world.store().stop().await;
    let store = world.start_store().await;

    let in_state = async |state: pb::SessionState| {
        let request = pb::ListSessionsRequest { state: state.into(), ..Default::default() };
        let page = world.store_client().list_sessions(request).await.unwrap().into_inner();
        page.sessions.into_iter().map(|session| session.id).collect::<Vec<_>>()
    };
    assert_eq!(in_state(pb::SessionState::Waiting).await, [&*waiting.session_id]);
    world.runner().stop().await;
    world.start_runner().await;
    let latest = world.send("Hello").await;
    latest.answer().await;
    store.logged("the sessions are indexed").await;
    assert_eq!(in_state(pb::SessionState::Waiting).await, [&*waiting.session_id]);
    assert_eq!(
        in_state(pb::SessionState::Idle).await,
        [&*answered.session_id, &*latest.session_id]
    );
}

async fn nothing_old_widens_a_narrowed_run_or_takes_a_stored_agents(engine: Engine) {
    let world = Mixed::prepare(engine, "max_steps = 1").await;
    world.start_old_store().await;
    let new = world.start_runner().await;
    let put = pb::PutAgentRequest { agent: Some(remote(&[])), keep_newer: true, take_over: false };
    refused(new.client().put_agent(put).await, Code::FailedPrecondition, "UPGRADE_NEEDED");
    refused(
        new.client().start_run(narrowed(&["refund"])).await,
        Code::FailedPrecondition,
        "UPGRADE_NEEDED",
    );
    assert!(
        !new.client().list_agents(pb::ListAgentsRequest {}).await.unwrap().into_inner().incomplete
    );

    world.restart_store().await;
    world.put_agent(&remote(&["refund"])).await;
    let (run, stored) =
        (world.start_run(narrowed(&["refund"])).await, world.start_run(to_remote("Go")).await);
    let approvals = [run.next_approval().await, stored.next_approval().await];
    let _worker = world.hire(&remote(&["refund"])).start().await;
    world.start_old_runner().await;
    for approval in approvals {
        approval.approve().await;
    }
    assert_eq!(run.finished().await.status(), pb::RunStatus::LimitReached);
    assert_eq!(
        (run.retry().await.answer().await, stored.answer().await),
        ("Done.".into(), "Done.".into())
    );
    assert!(world.provider.requests().iter().all(|request| request.tools == ["refund"]));
    world.check_history().await;
}
