use std::{os::unix::fs::PermissionsExt, process::Stdio};

use fermata_common::limits;

use crate::support::*;

const FAMILY: &str = "sleep 600 & echo $$ $! > tmp; mv tmp pids; wait";

fn config(script: &str) -> String {
    format!("[tools.t]\ncommand = ['sh', '-c', '''{script} ''']\n")
}

async fn run(script: &str) -> fermata_runner::tools::Output {
    Bench::new(&config(script)).call("t", "{}").await
}

#[tokio::test]
async fn arguments_arrive_on_standard_input() {
    assert_eq!(ok(Bench::new("tools.t.command = ['cat']").call("t", EXACT).await), EXACT);
}

#[tokio::test]
async fn the_environment_holds_only_what_is_meant_for_the_tool() {
    let bench = Bench::new("[tools.t]\ncommand = ['env']\nenv.MODE = '$x'\npass_env = ['TOKEN']");
    let expected = format!(
        "FERMATA_CALL_ID=call-1\nFERMATA_CONTEXT={}\nFERMATA_IDEMPOTENCY_KEY=call-1\n\
         FERMATA_RUN_ID=run-1\nFERMATA_SESSION_ID=café 100%\nFERMATA_TENANT=acme\nMODE=$x\n\
         PATH={}\nTOKEN=[redacted]\n",
        call("").context_json,
        std::env::var("PATH").unwrap(),
    );
    assert_eq!(ok(bench.call("t", "{}").await), expected);
}

#[tokio::test]
async fn paths_are_relative_to_the_config() {
    let bench = Bench::new("tools.t = { command = ['./shell', '-c', 'pwd'], cwd = 'work' }");
    std::os::unix::fs::symlink("/bin/sh", bench.dir.path().join("shell")).unwrap();
    assert_has(&error(bench.call("t", "{}").await), "no folder");
    std::fs::create_dir(bench.dir.path().join("work")).unwrap();
    assert!(ok(bench.call("t", "{}").await).ends_with("/work\n"));
}

#[tokio::test]
async fn a_program_that_cannot_start_or_that_fails_is_a_known_error() {
    let bench = Bench::new("tools.t.command = ['./tool']");
    assert_has(&error(bench.call("t", "{}").await), "did not run: could not start ./tool");
    let path = bench.dir.path().join("tool");
    std::fs::write(&path, "").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    assert_has(&error(bench.call("t", "{}").await), "Permission denied");
    assert_eq!(error(run("echo out; echo err >&2; exit 3").await), "exit status 3\nerr\nout\n");
}

#[tokio::test]
async fn death_by_a_signal_is_unknown() {
    assert_eq!(unknown(run("kill -9 $$").await), "sh was killed by signal 9");
}

#[tokio::test]
async fn a_timeout_is_unknown_and_ends_the_whole_family() {
    let bench = Bench::new(&(config(FAMILY) + "timeout = '3s'"));
    assert_eq!(unknown(bench.call("t", "{}").await), "no reply within 3s");
    all_end(&bench.read("pids")).await;
}

#[tokio::test]
async fn an_abandoned_call_ends_the_whole_family() {
    let bench = Bench::new(&config(FAMILY));
    tokio::select! {
        output = bench.call("t", "{}") => panic!("it ended by itself: {output:?}"),
        () = eventually("it has started", || !bench.read("pids").is_empty()) => {}
    }
    all_end(&bench.read("pids")).await;
}

#[tokio::test]
async fn unread_input_and_a_child_left_on_the_pipes_block_nothing() {
    let arguments = format!(r#"{{"text":"{}"}}"#, "x".repeat(500_000));
    let bench = Bench::new(&config("exec 3<&0; sleep 600 <&3 & echo $!"));
    all_end(&ok(bench.call("t", &arguments).await)).await;
}

#[tokio::test]
async fn a_talkative_program_finishes_and_its_output_is_cut() {
    let bench =
        Bench::new(&config("yes | head -c 9000000 >&2; yes | head -c 9000000; echo y >end"));
    let text = ok(bench.call("t", "{}").await);
    assert!(text.len() <= limits::RESULT_BYTES);
    assert_has(&text, "[output cut here");
    assert_eq!(bench.read("end"), "y\n");
}

/// The test starts a copy of itself to play the runner.
#[tokio::test]
async fn no_tool_outlives_a_killed_runner() {
    const FOLDER: &str = "FERMATA_TEST_RUNNER_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let catalog = catalog(&config(FAMILY), folder.as_ref()).unwrap();
        let tools = catalog.source(&["t".into()]).unwrap().toolset().await.unwrap();
        panic!("not killed: {:?}", execute(&tools, "t", &call("{}")).await);
    }
    let bench = Bench::new("");
    let mut runner = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "command::no_tool_outlives_a_killed_runner"])
        .env(FOLDER, bench.dir.path())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("the tool has started", || !bench.read("pids").is_empty()).await;
    runner.kill().await.unwrap();
    all_end(&bench.read("pids")).await;
}

#[tokio::test]
async fn standard_error_is_the_result_if_there_is_no_other() {
    assert_eq!(ok(run("echo Everything up-to-date >&2").await), "Everything up-to-date\n");
    assert_eq!(ok(run("echo 42; echo progress >&2").await), "42\n");
}

#[tokio::test]
async fn text_with_many_stray_bytes_is_still_text() {
    let text = ok(run(r"for i in $(seq 20); do printf 'id=7 \350\354\377\350\n'; done").await);
    assert_eq!(text.matches("id=7 \u{fffd}").count(), 20);
}
