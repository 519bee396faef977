//! `fermata approvals`, `sessions`, `stats`, `backup`, `restore`, `compact` and `completions`.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn ids(listing: &Value) -> Vec<&str> {
    listing.as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn no_view_lets_a_model_hide_or_forge_anything() {
    let arguments = "{\"order\":123456789012345678901234567890,\"to\":\"\u{202e}\u{9b}2J\"}";
    let turn = says("Fine.\n✓ forged\x1b[2K").calls("script", arguments);
    let world = World::start([turn]).await;
    let run = world.send("Go").await;
    let (approval, session) = (run.next_approval().await, run.session_id.as_str());

    for view in [
        &["approvals", "list"][..],
        &["approvals", "show", &approval.id],
        &["sessions", "show", session],
        &["sessions", "events", session, "--json"],
        &["approvals", "list", "--json"],
        &["run", "--session", session],
    ] {
        let Ended { out, err, .. } = ask(&world, view).await;
        let shown = out + &err;
        assert_contains(&shown, "123456789012345678901234567890");
        assert_contains(&shown, r"u202e");
        assert!(!shown.contains(['\u{202e}', '\u{9b}', '\x1b']), "{view:?}: {shown}");
        assert!(!shown.contains("\n✓ forged"), "{view:?}: {shown}");
    }
}

#[tokio::test]
async fn nobody_approves_a_revision_that_they_did_not_name() {
    let world = World::with(refund())
        .config("[[agents.ops.rules]]\ntool = 'refund'\naction = 'ask'\nquorum = 2")
        .token("lead", "default", &["approver"])
        .token("portal", "default", &["delegate", "approver"])
        .start()
        .await;
    let run = world.send("Refund order 7").await;
    let approval = run.next_approval().await;
    let approve = async |name: &str, flags: &[&str]| {
        let mut command = cli(&world, &["approvals", "approve", &approval.id]);
        command.args(flags).env("FERMATA_TOKEN", secret_of(name));
        finish(command).await
    };
    assert_contains(&approve("nobody", &[]).await.with(5).err, "FERMATA_TOKEN");
    let edited = approve("lead", &["--arguments", r#"{"order":8}"#]).await.with(0);
    assert_contains(&edited.out, "Still pending");

    let unseen = approve("portal", &["--on-behalf-of", "sre"]).await.with(4);
    assert_contains(&unseen.err, "fermata approvals show");
    approve("portal", &["--on-behalf-of", "sre", "--revision", "2"]).await.with(0);
    assert_eq!(run.answer().await, "Refunded.");
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":8}"#]);

    let token = secret_of(ROOT);
    let show = ["sessions", "show", &run.session_id, "--token", &token, "--tenant", "default"];
    let transcript = ask(&world, &show).await.with(0).out;
    assert_contains(&transcript, "refund edited and approved by lead at 2");
    assert_contains(&transcript, "refund approved by sre via portal at 2");
}

#[tokio::test]
async fn a_denial_and_a_response_reach_the_model_and_run_nothing() {
    let world = World::start(refund()).await;
    for answer in [["deny", "--reason=Too late"], ["respond", "Too late"]] {
        let run = world.send("Refund order 7").await;
        let id = run.next_approval().await.id.clone();
        ask(&world, &["approvals", answer[0], &id, answer[1]]).await.with(0);
        run.answer().await;
        assert_contains(world.provider.last_request().results()[0], "Too late");
        ask(&world, &["approvals", "approve", &id]).await.with(4);
    }
    ask(&world, &["approvals", "show", "unknown"]).await.with(3);
    assert_eq!(world.times_called("refund"), 0);
}

#[tokio::test]
async fn an_approval_shows_its_doubt_and_the_arguments_before_an_edit() {
    let rules = r#"rules = [
        { name = "frozen", tool = "refund", when = "args.frozen", action = "deny" },
        { tool = "refund", action = "ask" },
        { name = "unreached", tool = "refund", when = "args.other", action = "deny" },
    ]"#;
    let script = [calls("refund", json!({ "amount": 900 })), says("Refunded.")];
    let world = World::with(script).agent(rules).start().await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    let doubt = r#"the deny rule "frozen" cannot be evaluated: the key "frozen" is missing"#;
    assert_eq!(approval.doubt, doubt);
    let show = ["approvals", "show", &approval.id];
    for view in [&show[..], &["approvals", "list"], &["run", "--session", &run.session_id]] {
        let Ended { out, err, .. } = ask(&world, view).await;
        assert_contains(&(out + &err), doubt);
    }

    let edited = approval.edit(r#"{"amount":400,"frozen":false}"#).await.unwrap();
    assert_eq!(edited.proposed_arguments_json, r#"{"amount":900}"#);
    let shown = ask(&world, &show).await.with(0).out;
    for part in [r#""amount": 900"#, r#""amount": 400"#, &format!("before the edit, {doubt}")] {
        assert_contains(&shown, part);
    }
    assert_eq!(run.answer().await, "Refunded.");
    world.check_history().await;
}

#[tokio::test]
async fn listings_filter_and_page() {
    let world = World::start(refund()).await;
    for (session, team) in [("a", "team=x"), ("b", "team=y"), ("c", "team=x")] {
        ask(&world, &["run", "--session", session, "--label", team, "Refund"]).await.with(7);
    }
    ask(&world, &["sessions", "cancel", "c"]).await.with(0);
    ask(&world, &["run", "--session", "c"]).await.with(9);
    let list = async |what: &str, flags: &[&str]| {
        let mut command = cli(&world, &[what, "list"]);
        // `run`'s agent is no filter.
        command.args(flags).env("FERMATA_JSON", "1").env("FERMATA_AGENT", "other");
        finish(command).await.with(0).json()
    };

    for (flags, wanted) in [
        (&["--state", "waiting"][..], &["a", "b"][..]),
        (&["--label", "team=x"], &["a", "c"]),
        (&["--agent", "other"], &[]),
        (&["--older-than", "1d"], &[]),
        (&["--newer-than", "1000y", "--limit", "0"], &["a", "b", "c"]),
    ] {
        assert_eq!(ids(&list("sessions", flags).await["sessions"]), wanted, "{flags:?}");
    }
    for (flags, count) in [(["--session", "a"], 1), (["--older-than", "1d"], 0)] {
        assert_eq!(ids(&list("approvals", &flags).await["approvals"]).len(), count);
    }
    for what in ["sessions", "approvals"] {
        let (all, first) = (list(what, &[]).await, list(what, &["--limit", "1"]).await);
        let rest = list(what, &["--page-token", first["next_page_token"].as_str().unwrap()]).await;
        assert_eq!(ids(&first[what]).len(), 1);
        assert_eq!([ids(&first[what]), ids(&rest[what])].concat(), ids(&all[what]));
    }
    let events =
        ask(&world, &["sessions", "events", "a", "--after-seq", "1", "--limit", "1"]).await;
    assert_eq!(events.out.lines().count(), 2);
    assert_contains(&events.out, "model_responded");
}

#[tokio::test]
async fn following_goes_on_through_a_restart_of_the_store() {
    let world = World::start(refund()).await;
    let run = world.send("Refund order 7").await;
    let approval = run.next_approval().await;
    let follow = |arguments: &[&str]| Terminal::spawn(cli(&world, &[arguments, &["-f"]].concat()));
    let mut inbox = follow(&["approvals", "list", "--json"]);
    let mut events = follow(&["sessions", "events", &run.session_id]);
    let mut transcript = follow(&["sessions", "show", &run.session_id]);
    inbox.shows("APPROVAL_STATE_PENDING").await;
    events.shows("approval_requested").await;
    transcript.shows("Approval needed").await;

    world.restart_store().await;
    ask(&world, &["approvals", "approve", &approval.id]).await.with(0);
    assert!(!inbox.shows("APPROVAL_STATE_APPROVED").await.contains("PENDING"));
    assert!(!events.shows("run_finished").await.contains("approval_requested"));
    transcript.shows("Refunded.").await;
}

#[tokio::test]
async fn a_deletion_leaves_its_record_and_compaction_keeps_the_rest() {
    let world = World::start([says("Hello.")]).await;
    for session in ["gone", "kept"] {
        ask(&world, &["run", "--session", session, "Hi"]).await.with(0);
    }
    ask(&world, &["sessions", "delete", "gone"]).await.with(0);
    ask(&world, &["sessions", "show", "gone"]).await.with(3);
    let deleted = ask(&world, &["sessions", "deleted"]).await.with(0).out;
    assert!(deleted.contains("gone") && deleted.contains("anonymous"), "{deleted}");

    ask(&world, &["compact", "--data", "mistyped"]).await.with(3);
    ask(&world, &["compact", "--data", "data"]).await.with(1);
    let compact = cli(&world, &["compact", "--data", "data"]);
    world.kill_store().await;
    finish(compact).await.with(0);
    world.start_store().await;
    assert_contains(&ask(&world, &["sessions", "show", "kept"]).await.out, "Hello.");
    assert_contains(&ask(&world, &["stats"]).await.with(0).out, "1 idle, 0 running");
}

#[tokio::test]
async fn a_backup_is_private_survives_a_failed_successor_and_restores_elsewhere() {
    let world = World::start(refund()).await;
    ask(&world, &["run", "Refund order 7"]).await.with(7);
    assert_contains(&ask(&world, &["backup", "my backup"]).await.with(0).out, "1 session");
    let path = world.path("my backup");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let files = || world.path("").read_dir().unwrap().count();
    let (bytes, files_before, closed) = (std::fs::read(&path).unwrap(), files(), Port::reserve());
    ask(&world, &["backup", "my backup", "--store", &closed.url()]).await.with(6);
    ask(&world, &["backup", "data"]).await.with(2);
    assert_eq!((&std::fs::read(&path).unwrap(), files()), (&bytes, files_before));
    ask(&world, &["restore", "my backup"]).await.with(4);

    let other = World::start(refund()).await;
    std::fs::write(other.path("cut"), &bytes[..bytes.len() - 1]).unwrap();
    ask(&other, &["restore", "cut"]).await.with(2);
    ask(&other, &["restore", "missing"]).await.with(2);
    ask(&other, &["restore", path.to_str().unwrap()]).await.with(0);
    assert_contains(&ask(&other, &["approvals", "list"]).await.out, "refund (may have run)");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let world = World::start(refund()).await;
    for arguments in [&["sessions", "list", "--json"][..], &["completions", "bash"]] {
        // Unlike closing a pipe, this holds even if another test's child has inherited it.
        let (_ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        let mut command = tokio::process::Command::from(cli(&world, arguments));
        command.stdout(std::os::fd::OwnedFd::from(theirs)).stderr(std::process::Stdio::piped());
        let ended =
            within("the command", command.spawn().unwrap().wait_with_output()).await.unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(141), &b""[..]));
    }
}

#[tokio::test]
async fn help_hides_the_token_and_completions_know_the_flags() {
    let mut help = fermata(["approvals", "list", "--help"]);
    help.env("FERMATA_TOKEN", "hunter2");
    let help = finish(help).await.with(0).out;
    assert!(help.contains("FERMATA_TOKEN") && !help.contains("hunter2"), "{help}");
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&finish(fermata(["completions", shell])).await.with(0).out, "on-behalf-of");
    }
}

#[tokio::test]
async fn mutual_tls_works_and_each_missing_piece_is_named() {
    let world = World::with(refund()).prepare().await;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(world.path("pem"), own.cert.pem()).unwrap();
    std::fs::write(world.path("key"), own.signing_key.serialize_pem()).unwrap();
    let identity = ["--tls-cert", "pem", "--tls-key", "key"];
    let mut store = world.store_command(world.store_port());
    store.args(identity).args(["--tls-client-ca", "pem"]);
    let address = world.spawn("store", store).address("store").await;
    let list = async |scheme: &str, flags: &[&str]| {
        let mut command =
            fermata(["sessions", "list", "--store", &format!("{scheme}://{address}")]);
        command.args(flags).current_dir(world.path(""));
        finish(command).await
    };

    list("https", &[&identity[..], &["--tls-ca", "pem"]].concat()).await.with(0);
    assert_contains(&list("https", &["--tls-ca", "pem"]).await.with(6).err, "--tls-cert");
    assert_contains(&list("http", &[]).await.with(6).err, "https://");
    assert_contains(&list("https", &["--tls-ca", "absent"]).await.with(2).err, "absent");
}
