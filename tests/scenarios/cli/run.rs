//! `fermata run`.

use rustix::process::Signal;

use super::*;

const PROMPT: &str = "[l]ater: ";

#[tokio::test]
async fn a_piped_message_gets_only_the_answer_on_standard_output() {
    let world = World::start([says("Looking.").calls("lookup", "{}"), says("Two\nlines")]).await;
    std::fs::write(world.path("message"), "Où est\nma commande ?\n").unwrap();
    let mut command = cli(&world, &["run", "--session", "s", "--label", "team=a=b"]);
    command.args(["--context", r#"{"id":12345678901234567890123}"#]);
    command.stdin(std::fs::File::open(world.path("message")).unwrap());

    let ended = finish(command).await.with(0);
    assert_eq!(ended.out, "Two\nlines\n");
    assert_contains(&ended.err, "  │ Looking.\n→ lookup {}\n← lookup: ok\n");
    assert_eq!(world.provider.last_request().user_texts(), ["Où est\nma commande ?"]);
    let shown = ask(&world, &["sessions", "show", "s", "--json"]).await.json();
    assert_eq!(shown["session"]["labels"]["team"], "a=b");
    assert_contains(shown["events"][0]["run_started"]["context_json"].as_str().unwrap(), "890123");
}

#[tokio::test]
async fn without_a_terminal_a_pause_says_how_to_go_on_and_those_commands_work() {
    let world = World::start(refund()).await;
    let paused = ask(&world, &["run", "Refund order 7"]).await.with(7);
    assert_contains(&paused.err, "\"order\": 7");
    assert_eq!((paused.out.as_str(), world.times_called("refund")), ("", 0));

    let offered = |start: &str| {
        let line = paused.err.lines().find(|line| line.starts_with(start)).unwrap();
        fermata(line.split_whitespace().skip(1))
    };
    finish(offered("  fermata run")).await.with(7);
    finish(offered("  fermata approvals approve")).await.with(0);
    for _ in 0..2 {
        assert_eq!(finish(offered("  fermata run")).await.with(0).out, "Refunded.\n");
    }
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn json_gives_each_event_and_ends_with_the_result() {
    let world = World::start([says("a\u{202e}b")]).await;
    let ended = ask(&world, &["run", "--json", "Hello"]).await.with(0);
    assert!(ended.out.is_ascii());
    let lines: Vec<Value> = ended.out.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let seqs: Vec<_> = lines.iter().filter_map(|line| line["event"]["seq"].as_str()).collect();
    assert_eq!(seqs, ["1", "2", "3"]);
    assert_eq!(lines.last().unwrap()["finished"]["text"], "a\u{202e}b");
}

#[tokio::test]
async fn each_way_to_fail_has_its_exit_code() {
    let world = World::start([calls("refund", "{}")]).await;
    ask(&world, &["run"]).await.with(2);
    ask(&world, &["run", "--context", "[]", "Hi"]).await.with(2);
    ask(&world, &["run", "--agent", "nobody", "Hi"]).await.with(3);
    ask(&world, &["run", "--session", "unknown"]).await.with(3);
    ask(&world, &["run", "--session", "busy", "Hi"]).await.with(7);
    ask(&world, &["run", "--session", "busy", "Hi"]).await.with(4);
    ask(&world, &["sessions", "cancel", "busy"]).await.with(0);
    ask(&world, &["run", "--session", "busy"]).await.with(9);

    let closed = Port::reserve();
    let unreachable = ask(&world, &["run", "--runner", &closed.url(), "Hi"]).await.with(6);
    assert_contains(&unreachable.err, "fermata dev");
    let wrong = ask(&world, &["run", "--runner", &world.store().url, "Hi"]).await.with(6);
    assert_contains(&wrong.err, "must name a runner");

    world.provider.interject([fails(401, "bad key"), says("Better.")]);
    let failed = ask(&world, &["run", "--session", "failing", "Hi"]).await.with(8);
    assert_contains(&failed.err, "fermata sessions retry failing");
    ask(&world, &["sessions", "retry", "failing"]).await.with(0);
    assert_eq!(ask(&world, &["run", "--session", "failing"]).await.with(0).out, "Better.\n");
}

#[tokio::test]
async fn a_chat_takes_every_kind_of_answer() {
    let deploy = |env| calls("deploy", json!({ "env": env }));
    let script = [deploy("a"), deploy("b"), deploy("c"), deploy("d"), deploy("e"), deploy("f")];
    let world = World::with([Vec::from(script), vec![says("Done."), says("Welcome.")]].concat())
        .config("[[agents.ops.rules]]\ntool = 'deploy'\naction = 'ask'\nrememberable = true")
        .start()
        .await;
    let mut terminal = Terminal::spawn(cli(&world, &["run"]));
    terminal.shows("» ").await;
    terminal.enter("Deploy");
    for (question, answer) in [
        (PROMPT, "y"),
        (PROMPT, "n"),
        ("(optional): ", "Not on a Friday"),
        (PROMPT, "e"),
        ("back): ", r#"{"env":5}"#),
        (PROMPT, "e"),
        ("back): ", r#"{"env":"edited"}"#),
        (PROMPT, "r"),
        ("back): ", "Done by hand"),
        (PROMPT, "a"),
        ("» ", "Thanks"),
    ] {
        terminal.shows(question).await;
        terminal.enter(answer);
    }
    terminal.shows("Welcome.").await;
    terminal.shows("» ").await;
    terminal.press_ctrl_d();
    assert_eq!(terminal.exit_code().await, Some(0));

    let ran = ["a", "edited", "e", "f"].map(|env| json!({ "env": env }).to_string());
    assert_eq!(world.tools.arguments("deploy"), ran);
    let told = world.provider.last_request();
    assert_contains(told.results()[1], "Not on a Friday");
    assert_contains(told.results()[3], "Done by hand");
}

#[tokio::test]
async fn what_was_typed_before_the_question_does_not_answer_it() {
    let gate = Gate::default();
    let world = World::start([says("Hm ").waits(&gate).calls("refund", "{}")]).await;
    let mut terminal = Terminal::spawn(cli(&world, &["run", "Refund"]));
    terminal.shows("Hm").await;
    terminal.enter("y");
    terminal.shows("y").await;
    gate.open();

    terminal.shows(PROMPT).await;
    terminal.enter("l");
    assert_eq!(terminal.exit_code().await, Some(7));
    assert_eq!(world.times_called("refund"), 0);
}

#[tokio::test]
async fn a_session_is_picked_up_at_its_approval_and_notices_an_answer_from_elsewhere() {
    let world = World::start(refund()).await;
    let run = world.send("Refund order 7").await;
    let approval = run.next_approval().await;
    let mut terminal = Terminal::spawn(cli(&world, &["run", "--session", &run.session_id]));
    assert_contains(&terminal.shows(PROMPT).await, &approval.id);

    approval.approve().await;
    terminal.shows("elsewhere").await;
    terminal.shows("Refunded.").await;
}

#[tokio::test]
async fn ctrl_c_cancels_the_run() {
    let world = World::start(refund()).await;
    let mut terminal = Terminal::spawn(cli(&world, &["run", "--session", "s", "Refund"]));
    terminal.shows(PROMPT).await;
    terminal.signal(Signal::INT);
    terminal.shows("Run ended: cancelled").await;
    assert_eq!(terminal.exit_code().await, Some(130));

    let withdrawn = ask(&world, &["approvals", "list", "--state", "withdrawn", "--json"]).await;
    assert_eq!(withdrawn.json()["approvals"][0]["session_id"], "s");
    world.check_history().await;
}

#[tokio::test]
async fn a_run_goes_on_at_another_runner_and_voids_the_text_that_was_cut() {
    let world = World::start([says("Second try.")]).await;
    world.provider.interject([says("First try ").waits(&Gate::default())]);
    let (first, spare) = (world.runner(), Port::reserve());
    let urls = format!("{},{}", first.url, spare.url());
    let mut terminal = Terminal::spawn(cli(&world, &["run", "--runner", &urls, "Hello"]));
    terminal.shows("First try").await;

    first.kill().await;
    let mut second = fermata(["runner", "--log-format", "json", "--store", &world.store().url]);
    second
        .args(["--listen", &spare.address.to_string(), "--config"])
        .arg(world.path("fermata.toml"));
    world.launch("runner", second).await;
    terminal.shows("does not count").await;
    terminal.shows("Second try.").await;
    assert_eq!(terminal.exit_code().await, Some(0));
    world.check_history().await;
}

#[tokio::test]
async fn a_message_whose_reply_was_lost_starts_one_run() {
    let world = World::start([says("One."), says("Two.")]).await;
    let address = world.runner().url.trim_start_matches("http://").parse().unwrap();
    let proxy = Proxy::to(address).await;
    proxy.hold_replies();
    let process = world.spawn("run", cli(&world, &["run", "--runner", &proxy.url, "Hello"]));
    eventually("the run", async || world.provider.requests().pop()).await;
    proxy.cut();
    proxy.heal();

    assert_eq!(process.output().await, "One.");
    assert!(process.exited().await.success());
    assert_eq!((world.stored_logs().await.len(), world.provider.requests().len()), (1, 1));
}

#[tokio::test]
async fn a_frozen_runner_is_passed_over() {
    let world = World::start([says("Hello.")]).await;
    let (frozen, live) = (world.runner(), world.start_runner().await);
    frozen.freeze();
    let urls = format!("{},{}", frozen.url, live.url);
    let ended = ask(&world, &["run", "--runner", &urls, "--timeout", "5s", "Hi"]).await;
    assert_eq!(ended.with(0).out, "Hello.\n");
}

#[tokio::test]
async fn a_queued_message_is_followed_past_the_run_before_it() {
    let world = World::start([calls("refund", "{}"), says("Refunded."), says("Welcome.")]).await;
    let run = world.send("Refund").await;
    run.next_approval().await;
    let queue = ["run", "--session", &run.session_id, "--if-busy", "queue", "Thanks"];
    let mut terminal = Terminal::spawn(cli(&world, &queue));
    terminal.shows(PROMPT).await;
    terminal.enter("y");
    terminal.shows("Refunded.").await;
    terminal.shows("Welcome.").await;
    assert_eq!(terminal.exit_code().await, Some(0));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_line_that_the_terminal_cut_is_not_sent() {
    let world = World::start([says("Hello.")]).await;
    let mut terminal = Terminal::spawn(cli(&world, &["run"]));
    terminal.shows("» ").await;
    terminal.enter(&"x".repeat(5000));
    terminal.shows("Nothing was sent").await;
    assert!(world.stored_logs().await.is_empty());
}
