//! Cost, and caps on it.

use pb::RunStatus::LimitReached;
use tonic::Code;

use super::reason;
use crate::{back_office::*, support::*};

on_both_engines!(a_tenants_cap_holds_across_runners_and_its_usage_outlives_sessions);

/// With this, each turn costs a thousandth of a dollar.
const PRICE: &str = "models.main.price = { input = 5, output = 50 }";

fn spender() -> Setup {
    World::with(script(|_| calls("lookup", "{}"))).config(PRICE)
}

async fn usage(world: &World) -> pb::GetUsageResponse {
    persist("usage", async || world.client().get_usage(pb::GetUsageRequest::default()).await)
        .await
        .into_inner()
}

#[tokio::test]
async fn a_run_stops_at_its_cap_which_a_request_can_only_lower() {
    let world = spender().agent("max_cost = 0.003").start().await;
    let capped = |max_cost_micros| pb::StartRunRequest {
        budget: Some(pb::Budget { max_cost_micros, max_steps: 500, ..Default::default() }),
        ..message("Go")
    };
    for (asked, steps) in [(0, 3), (9000, 3), (1500, 2)] {
        let run = world.start_run(capped(asked)).await;
        assert_eq!(reason(&run).await, (LimitReached, "MAX_COST".into()));
        assert_eq!(
            of_kind!(run.events().await, ModelResponded)[0].usage.unwrap().cost_micros,
            1000
        );
        for run in [&run, &run.retry().await] {
            let end = run.finished().await;
            assert_eq!(
                (end.steps, end.usage.unwrap().cost_micros),
                (steps, u64::from(steps) * 1000)
            );
        }
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_listed_model_has_a_price_and_a_cap_on_an_unlisted_one_is_refused() {
    let world = World::with([says("Hello.")]).config("models.main.price = false").start().await;
    let capped = pb::StartRunRequest {
        budget: Some(pb::Budget { max_cost_micros: 1, ..Default::default() }),
        ..message("Go")
    };
    let why = refused(
        world.client().start_run(capped.clone()).await,
        Code::InvalidArgument,
        "INVALID_REQUEST",
    );
    assert_contains(&why, "needs a price");
    assert!(world.stored_logs().await.is_empty());
    world.reload("models.main.model = 'gpt-4o'").await;
    assert_eq!(world.start_run(capped).await.finished().await.usage.unwrap().cost_micros, 350);
}

async fn a_tenants_cap_holds_across_runners_and_its_usage_outlives_sessions(engine: Engine) {
    let setup = || spender().config("tenants.'*'.max_cost_per_month = 0.02").tenant("other");
    let fleet = Fleet::start(setup(), engine, 2).await;
    let runners = [fleet.runner_on(0).await, fleet.runner_on(1).await];
    let runs = futures::future::join_all(
        [0, 1, 0, 1].map(|at| fleet.start_on(&runners[at], message("Go"))),
    )
    .await;
    for run in &runs {
        assert_eq!(reason(run).await, (LimitReached, "TENANT_BUDGET".into()));
    }
    let calls = fleet.provider.requests().len() as u64;
    assert!((20..20 + 4).contains(&calls), "{calls}");
    fleet.check_history().await;
    let used = usage(&fleet).await;
    let pb::UsageRow { agent, model, model_calls, usage: of_row } = &used.rows[0];
    assert_eq!((&**agent, &**model, *model_calls, *of_row), ("ops", "fake", calls, used.usage));
    assert_eq!(
        (used.usage.unwrap().cost_micros, used.max_cost_micros_per_month),
        (calls * 1000, 20_000)
    );
    let long_ago = pb::GetUsageRequest {
        interval: None,
        since: Some(Default::default()),
        until: Some(pb::Timestamp { seconds: 60, nanos: 0 }),
    };
    assert!(fleet.client().get_usage(long_ago).await.unwrap().into_inner().rows.is_empty());

    for run in &runs {
        delete(&fleet, &run.session_id, "").await.unwrap();
    }
    let target = setup().start().await;
    restore(&target, &back_up(&fleet).await.unwrap()).await.unwrap();
    for world in [&*fleet, &target] {
        assert_eq!(world.send("More").await.finished().await.steps, 0);
        assert_eq!(usage(world).await, used);
    }
    let other = fleet.start_run_as(Credentials::default().in_tenant("other"), message("Go")).await;
    assert_eq!(other.finished().await.steps, 20);
}
