//! `fermata run` and its standard input.

use std::io::{PipeWriter, Seek, Write};
use std::sync::Arc;

use super::*;

fn run_on_pipe(world: &World, arguments: &[&str]) -> (Arc<Process>, PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = cli(world, &[&["run"], arguments].concat());
    command.stdin(reader);
    (world.spawn("run", command), writer)
}

async fn run_on_file(world: &World, bytes: &[u8], offset: u64, arguments: &[&str]) -> Ended {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.seek(std::io::SeekFrom::Start(offset)).unwrap();
    let mut command = cli(world, &[&["run"], arguments].concat());
    command.stdin(file);
    finish(command).await
}

#[track_caller]
fn assert_sent(world: &World, text: &str) {
    assert_eq!(world.provider.last_request().user_texts(), [text]);
}

#[tokio::test]
async fn a_pipe_is_sent_after_the_message_and_read_to_its_end_however_slowly() {
    let world = World::start([says("Fine.")]).await;
    let (run, mut pipe) = run_on_pipe(&world, &["Review this"]);
    writeln!(pipe, "-old").unwrap();
    run.logged("Waiting for the end of standard input").await;
    writeln!(pipe, "+né").unwrap();
    drop(pipe);
    assert_eq!(run.output().await, "Fine.");
    assert_sent(&world, "Review this\n\n-old\n+né");
    world.check_history().await;
}

#[tokio::test]
async fn an_idle_pipe_is_given_up_aloud_unless_it_is_asked_for() {
    let world = World::start([says("Fine.")]).await;
    let (patient, mut late) = run_on_pipe(&world, &["--stdin", "always", "Review this"]);
    let (run, _idle) = run_on_pipe(&world, &["Hello"]);
    run.logged("the message goes without it").await;
    assert!(run.exited().await.success());
    assert_sent(&world, "Hello");

    writeln!(late, "+late").unwrap();
    drop(late);
    assert!(patient.exited().await.success());
    assert_sent(&world, "Review this\n\n+late");
    world.check_history().await;
}

#[tokio::test]
async fn input_that_is_meant_for_something_else_is_not_sent() {
    let world = World::start([calls("refund", "{}")]).await;
    for answers in ["y\n".to_owned(), "yes\n".repeat(1 << 20)] {
        let ended = run_on_file(&world, answers.as_bytes(), 0, &["Refund"]).await.with(7);
        assert_contains(&ended.err, "only yes or no");
        assert_sent(&world, "Refund");
    }
    run_on_file(&world, b"one\ntwo\n", 4, &["In a loop"]).await.with(7);
    assert_sent(&world, "In a loop");
    run_on_file(&world, b"one\n", 0, &["--stdin", "never", "Alone"]).await.with(7);
    assert_sent(&world, "Alone");
    assert_eq!(world.times_called("refund"), 0);
    world.check_history().await;
}

#[tokio::test]
async fn input_that_is_too_large_or_no_text_is_refused_whole() {
    let world = World::start([says("Fine.")]).await;
    let limit = fermata_common::limits::REQUEST_BYTES;
    for (bytes, cause) in [
        (vec![b'x'; limit + 1], "over 3145728 bytes"),
        (vec![b'x'; limit], "limit"),
        (b"caf\xe9".to_vec(), "not UTF-8"),
    ] {
        assert_contains(&run_on_file(&world, &bytes, 0, &["Review"]).await.with(2).err, cause);
    }
    assert!(world.stored_logs().await.is_empty());
    world.check_history().await;
}
