//! Fuzzes what an MCP server writes.

use fermata_common::limits;

use super::{content, question, shrink::Shrink, wire::Signals};
use crate::agent::tools::{Output, secrets::Secrets};

/// Takes a server's output through its framing, to a result or a question.
pub fn mcp_output(output: &[u8]) {
    let (mut shrink, mut kept) = (Shrink::default(), Vec::new());
    output.chunks(7).for_each(|chunk| shrink.push(chunk, &mut kept));
    assert!(kept == output || output.len() > limits::RESULT_BYTES, "a short string was cut");

    let (signals, _inbox) =
        Signals::new(&Default::default(), &Default::default(), &Default::default());
    let mut secrets = Secrets::default();
    secrets.add("hunter2-hunter2");
    for (_, reply) in String::from_utf8_lossy(&kept).lines().filter_map(|it| signals.receive(it)) {
        if let Some(result) = content::input_required(&reply) {
            _ = question::read(result, &secrets);
        } else if let Ok(Output::Known { text, .. }) = content::output(reply, &secrets) {
            assert!(!text.contains("hunter2-hunter2"), "a secret got through");
        }
    }
}
