//! What happens at each limit and past it. The clients here keep gRPC's default limit of 4 MiB.

#[cfg(target_os = "linux")]
mod growth;
mod load;
mod reading;
mod refusals;

use fermata_common::limits;
use prost::Message;

use crate::support::pb;

fn filler(bytes: usize) -> String {
    "x".repeat(bytes)
}

/// A JSON object of exactly this size.
fn object_of(bytes: usize) -> String {
    format!(r#"{{"a":"{}"}}"#, filler(bytes - 8))
}

/// The request, with as much text as makes it `bytes` long when encoded.
fn padded(mut request: pb::StartRunRequest, bytes: usize) -> pb::StartRunRequest {
    request.text = filler(bytes);
    while request.encoded_len() > bytes {
        request.text.truncate(request.text.len().saturating_sub(request.encoded_len() - bytes));
    }
    request
}

/// The most images that a result may hold, and `extra` bytes more.
fn largest_images(extra: usize) -> Vec<pb::Attachment> {
    let image = |bytes| pb::Attachment {
        media_type: "image/png".into(),
        source: Some(pb::attachment::Source::Data(vec![7; bytes])),
        ..Default::default()
    };
    let half = limits::RESULT_ATTACHMENT_BYTES / 2;
    let data = half - (image(half).encoded_len() - half);
    vec![image(data), image(data + extra)]
}

/// Gives `ops` the client tool `pick`, which needs no approval.
const CLIENT_TOOL: &str = r#"
tools.pick = { description = "Pick a file.", client = true }
agents.ops.rules = [{ tool = "pick", action = "allow" }]
"#;
