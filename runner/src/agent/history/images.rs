//! What images count as in a window, and how many one prompt may carry.

use std::sync::Arc;

use fermata_proto::{self as pb, attachment::Source};

use crate::agent::prompt::Message;

/// The least that an image counts as: about the tokens that providers charge for one.
const IMAGE_CHARS: usize = 4000;
/// With this, a window of the default size holds about `PROMPT_BYTES` of large images.
const BYTES_PER_CHAR: usize = 125;
/// Anthropic takes 100 images in a request. Gemini takes 20 MB, and Base64 adds a third.
const PROMPT_IMAGES: usize = 100;
const PROMPT_BYTES: usize = 12 << 20;
const LEFT_OUT: &str = "\n[An image is left out here: the newer ones fill the request.]";

pub fn images_chars(images: &[pb::Attachment]) -> usize {
    images.iter().map(|image| IMAGE_CHARS.max(bytes(image) / BYTES_PER_CHAR)).sum()
}

/// Leaves out the oldest images that would not fit a request. A large window can hold that many,
/// and so can the messages that no window drops.
pub fn keep_newest(messages: &mut [Arc<Message>]) {
    let (mut count, mut total) = (0, 0);
    for message in messages.iter_mut().rev() {
        let images = message.contents().flat_map(|(_, images)| images);
        let (more, size) = images.fold((0, 0), |(n, size), image| (n + 1, size + bytes(image)));
        if more == 0 || (count + more <= PROMPT_IMAGES && total + size <= PROMPT_BYTES) {
            (count, total) = (count + more, total + size);
            continue;
        }
        for (text, images) in Arc::make_mut(message).contents_mut().into_iter().rev() {
            let fitting = images.iter().rev().filter(|image| {
                (count, total) = (count + 1, total + bytes(image));
                count <= PROMPT_IMAGES && total <= PROMPT_BYTES
            });
            let left_out = images.len() - fitting.count();
            images.drain(..left_out);
            text.push_str(&LEFT_OUT.repeat(left_out));
        }
    }
}

fn bytes(image: &pb::Attachment) -> usize {
    if let Some(Source::Data(data)) = &image.source { data.len() } else { 0 }
}
