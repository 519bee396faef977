//! Typing in the chat.

use super::*;

const PROMPT: &str = "[l]ater: ";

#[tokio::test]
async fn keys_edit_and_recall_and_commands_never_reach_the_model() {
    let world = World::start(vec![says("Noted."); 5]).await;
    let mut terminal = Terminal::spawn(cli(&world, &["run"]));
    for (keys, reply) in [
        ("Hllo\x1b[D\x1b[D\x1b[De\r", "Noted."),
        ("/help\r", "/exit"),
        ("/modle\r", "No such command"),
        ("junk\x03\x1b[A\x1b[A\x1b[A again\r", "Noted."),
        ("one\r\r\ttwo\r", "Noted."),
        ("\x1b[200~exit\rnow\x1b[201~\r", "Noted."),
    ] {
        terminal.shows("» ").await;
        terminal.press(keys);
        terminal.shows(reply).await;
    }
    let sent = ["Hello", "Hello again", "one\n\n\ttwo", "exit\nnow"];
    assert_eq!(world.provider.last_request().user_texts(), sent);

    let long = "x".repeat(5000);
    for (keys, reply) in
        [("/new\r", "new session"), (&format!("\x1b[200~{long}\x1b[201~\r"), "Noted.")]
    {
        terminal.shows("» ").await;
        terminal.press(keys);
        terminal.shows(reply).await;
    }
    terminal.shows("» ").await;
    terminal.enter("exit");
    assert_eq!(terminal.exit_code().await, Some(0));
    assert_eq!(world.provider.last_request().user_texts(), [long]);
    world.check_history().await;
}

#[tokio::test]
async fn ctrl_c_leaves_an_empty_prompt_and_cancels_from_a_reason() {
    let world = World::start(refund()).await;
    let mut terminal = Terminal::spawn(cli(&world, &["run"]));
    for (question, keys) in [("» ", "Refund\r"), (PROMPT, "n\r"), ("(optional): ", "\x03")] {
        terminal.shows(question).await;
        terminal.press(keys);
    }
    terminal.shows("Run ended: cancelled").await;
    terminal.shows("» ").await;
    terminal.press("\x03");
    assert_eq!(terminal.exit_code().await, Some(130));
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_opens_the_editor_and_only_a_valid_change_is_approved() {
    let world = World::start([calls("refund", json!({ "order": 7 })), says("Refunded.")]).await;
    // The editor applies the sed script that is typed at it, so it must have the terminal.
    let editor = r#"printf 'script? '; read -r s; sed "$s" "$1" > edited && cat edited > "$1""#;
    std::fs::write(world.path("editor"), editor).unwrap();
    let mut command = cli(&world, &["run", "Refund"]);
    command.env("VISUAL", "sh editor").env("EDITOR", "false");
    let mut terminal = Terminal::spawn(command);
    for (script, reply) in [
        ("s/x/x/", "not changed"),
        ("s/", "failed"),
        ("s/7/8oops/", "not valid JSON"),
        ("s/oops//", "Refunded."),
    ] {
        terminal.shows(PROMPT).await;
        terminal.enter("e");
        terminal.shows("script? ").await;
        terminal.enter(script);
        terminal.shows(reply).await;
    }
    assert_eq!(terminal.exit_code().await, Some(0));
    assert_eq!(world.tools.arguments("refund"), [r#"{"order": 8}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn a_cut_answer_is_marked_wherever_it_is_shown() {
    let world = World::start([says("Once upon").at_output_limit()]).await;
    for arguments in [
        &["run", "--session", "s", "Tell"][..],
        &["run", "--session", "s"],
        &["sessions", "show", "s"],
        &["sessions", "events", "s"],
    ] {
        let ended = ask(&world, arguments).await.with(0);
        assert_contains(&(ended.out + &ended.err), "answer cut at the output limit");
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_turn_that_is_no_answer_is_marked_and_kept_from_standard_output() {
    let world = World::start([says("Found.")]).await;
    world.provider.interject([calls("lookup", "{}"), thinks("Hm."), says("Found.")]);
    let ended = ask(&world, &["run", "--session", "s", "Look"]).await.with(0);
    assert_eq!(ended.out, "Found.\n");
    for told in [ended.err, ask(&world, &["sessions", "show", "s"]).await.out] {
        assert_contains(&told, "That turn was no answer. The model is asked again");
    }
    world.check_history().await;
}
