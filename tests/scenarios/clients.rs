//! The example of plain gRPC, set up as its first lines say.

use std::{
    io::{self, Write},
    process::Command,
};

use crate::support::*;

#[tokio::test]
#[ignore = "needs the set-up of examples/grpc"]
async fn the_plain_grpc_example_asks_and_answers() {
    let order = r#"{"order":9007199254740993}"#;
    let world = World::start([calls("refund", order), says("Grüße\u{1b}[2K.")]).await;
    let (input, mut keyboard) = io::pipe().unwrap();
    let mut command = Command::new("python3");
    command.args(["examples/grpc/client.py", &world.runner().address("runner").await, "Refund"]);
    command.env("no_proxy", "127.0.0.1").current_dir(env!("CARGO_MANIFEST_DIR")).stdin(input);
    keyboard.write_all(b"y\n").unwrap();

    let screen = world.spawn("client", command).output().await;
    assert_eq!(screen.trim(), format!(r"Run refund {order}? [y/N] Grüße\u001b[2K."));
    assert_eq!(world.tools.arguments("refund"), [order]);
    world.check_history().await;
}
