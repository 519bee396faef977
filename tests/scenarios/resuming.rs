//! Taking a long session up costs what its window needs, whatever came before.

use crate::support::*;

const RESULT_BYTES: usize = 1000;
pub const AGENT: &str = "max_steps = 1000\nhistory_max_chars = 10000";

/// Looks things up, and asks for a refund at each of these steps. After the last it answers.
pub fn refunds_at(steps: &'static [usize]) -> Script {
    script(move |request| match request.step() {
        step if steps.contains(&step) => calls("refund", json!({ "step": step })),
        step if Some(&step) > steps.last() => says("Done."),
        step => calls("lookup", json!({ "step": step })),
    })
}

pub fn reply_at_length(world: &World) {
    world.tools.reply("lookup", 200, &"x".repeat(RESULT_BYTES));
}

/// Answers the pending approval through a new runner, and gives what that reads from the store
/// until it calls the model. The model is held there.
pub async fn bytes_to_resume(world: &World, run: &Run<'_>) -> usize {
    let approval = run.paused().await.pending_approvals.remove(0);
    let proxy = Proxy::to(world.store_port().address).await;
    world.runner().stop().await;
    world.start_runner_via(&proxy.url).await.logged("linked to the store").await;
    let thinking = Gate::default();
    world.provider.interject([waits(&thinking).cut_off()]);
    proxy.take_replied();
    let verdict = pb::Verdict::Approve.into();
    let request = pb::DecideRequest { approval_id: approval.id, verdict, ..Default::default() };
    world.client().decide(request).await.unwrap();
    thinking.reached(1).await;
    let bytes = proxy.take_replied();
    world.restart_runner().await;
    bytes
}

#[tokio::test]
async fn a_new_runner_reads_as_much_after_300_steps_as_after_30_and_sends_the_same_prompt() {
    let world = World::with(refunds_at(&[30, 300])).agent(AGENT).start().await;
    reply_at_length(&world);
    let run = world.send("Read it all").await;
    let (early, late) = (bytes_to_resume(&world, &run).await, bytes_to_resume(&world, &run).await);
    assert!(late < early * 3 / 2 && late < 30 * RESULT_BYTES, "{early} bytes, and then {late}");
    assert_eq!(run.answer().await, "Done.");

    // Two runners made each of these, from different bookmarks.
    let requests = world.provider.requests();
    for step in [31, 301] {
        let prompts: Vec<_> =
            requests.iter().filter(|it| it.step() == step).map(|it| &it.raw).collect();
        assert!(prompts.len() == 2 && prompts[0] == prompts[1], "step {step}");
    }
    world.check_history().await;
}

#[tokio::test]
async fn the_model_reads_a_result_from_before_the_bookmark_and_a_wider_window_shows_it_again() {
    let world = World::with(refunds_at(&[60])).agent(AGENT).start().await;
    reply_at_length(&world);
    let run = world.send("Read it all").await;
    let (approval, first) = (run.next_approval().await, run.result("lookup").await);
    world.restart_runner().await;
    let reads = calls("read_result", json!({ "call_id": first.call_id, "offset": 990 }));
    world.provider.interject([reads.calls("read_result", "{}")]);
    approval.approve().await;
    assert_eq!(run.answer().await, "Done.");
    let request = world.provider.last_request();
    let [.., page, list] = request.results()[..] else { panic!("no results") };
    assert_eq!(page, "xxxxxxxxxx\n[end of result; 1000 chars in all]");
    assert!(list.starts_with(&first.call_id), "{list}");
    assert!(request.results().len() < 20);

    world.reconfigure("agents.ops.history_max_chars = 100000");
    world.restart_runner().await;
    assert_eq!(run.follow_up("And now?").await.answer().await, "Done.");
    assert_eq!(world.provider.last_request().results().len(), 62);
    world.check_history().await;
}

#[tokio::test]
async fn a_queued_message_and_a_count_of_denials_outlast_the_window() {
    let turns = script(|request| match request.step() {
        _ if request.user_texts().contains(&"Queued") => says("Both done."),
        step @ (1..=3 | 50) => calls("refund", "{}").calls("lookup", json!({ "step": step })),
        step @ 49 => calls("deploy", json!({ "step": step })),
        51 => says("Done."),
        step => calls("lookup", json!({ "step": step })),
    });
    let world = World::with(turns).agent(AGENT).start().await;
    reply_at_length(&world);
    let run = world.send("Refund").await;
    let queued = run.send("Queued", pb::IfBusy::Queue).await;
    for _ in 0..3 {
        run.next_approval().await.deny("No.").await;
    }
    let approval = run.next_approval().await;
    world.restart_runner().await;
    approval.approve().await;

    assert_eq!(queued.answer().await, "Both done.");
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 4);
    world.check_history().await;
}

#[tokio::test]
async fn messages_with_large_images_make_prompts_that_a_provider_takes() {
    let world = World::start(script(|_| says("I see."))).await;
    let source = Some(pb::attachment::Source::Data(vec![7; 3_000_000]));
    let attachments =
        vec![pb::Attachment { media_type: "image/png".into(), source, ..Default::default() }];
    for _ in 0..7 {
        let request = pb::StartRunRequest {
            session_id: "album".into(),
            attachments: attachments.clone(),
            ..message("Look")
        };
        world.start_run(request).await.wait().await.finished.unwrap();
    }
    let largest = world.provider.requests().iter().map(|request| request.raw.len()).max().unwrap();
    assert!((8_000_000..17_000_000).contains(&largest), "a prompt of {largest} bytes");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_runner_holds_only_the_next_of_the_queued_messages() {
    const QUEUED: usize = 40;
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    for number in 0..QUEUED {
        run.send(&format!("{number}{}", "x".repeat(1_000_000)), pb::IfBusy::Queue).await;
    }
    let runner = world.restart_runner().await;
    runner.logged("linked to the store").await;
    let before = runner.peak_memory();
    let thinking = Gate::default();
    world.provider.interject([says("Done."), says("Done."), waits(&thinking).says("Done.")]);
    approval.approve().await;
    thinking.reached(1).await;
    assert!(world.provider.last_request().user_texts().last().unwrap().starts_with("1xxx"));
    let grown = runner.peak_memory().saturating_sub(before) >> 20;
    assert!(grown < QUEUED * 3 / 4, "{grown} MiB");
}
