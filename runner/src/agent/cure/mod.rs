//! Cures for a prompt that its provider refuses: choosing the smallest, and applying it.
//!
//! Each turn records the cures that it was made with, and the next step starts from those. So a
//! cure is found once, and holds across pauses and takeovers.

mod apply;
mod choose;
#[cfg(test)]
mod tests;
mod texts;

use fermata_proto::{self as pb, CureKind};

pub use self::{
    apply::apply,
    choose::{for_culprit, guess, last_resort},
};
use crate::agent::{
    Agent, Compaction, HistoryMode,
    history::{Window, room_for_summary},
};

/// In a window that had to shrink, cut results shrink too, down to `SHORTEST_RESULT`.
pub const RESULTS_PER_WINDOW: usize = 8;
pub const SHORTEST_RESULT: usize = 250;
/// How many images, texts or tools one cure may name.
const MAX_SUBJECTS: usize = 32;

/// Their names in logs and metrics.
pub const KINDS: [(CureKind, &str); 8] = [
    (CureKind::NoImages, "no_images"),
    (CureKind::NoStaleReasoning, "no_stale_reasoning"),
    (CureKind::NoReasoning, "no_reasoning"),
    (CureKind::PlainSchemas, "plain_schemas"),
    (CureKind::ToolsLeftOut, "tools_left_out"),
    (CureKind::SmallerWindow, "smaller_window"),
    (CureKind::TextHistory, "text_history"),
    (CureKind::TextsLeftOut, "texts_left_out"),
];

pub fn name(kind: CureKind) -> &'static str {
    KINDS.iter().find(|(known, _)| *known == kind).map_or("", |(_, name)| name)
}

pub fn of_kind(kind: CureKind) -> pb::Cure {
    pb::Cure { kind: kind.into(), ..Default::default() }
}

pub fn find(cures: &[pb::Cure], kind: CureKind) -> Option<&pb::Cure> {
    cures.iter().find(|cure| cure.kind() == kind)
}

/// Adds a cure in place of an earlier one of its sort, whose subjects it takes over.
pub fn add(cures: &mut Vec<pb::Cure>, mut cure: pb::Cure) {
    let same_sort = |other: &pb::Cure| {
        other.kind == cure.kind && other.subjects.is_empty() == cure.subjects.is_empty()
    };
    if let Some(index) = cures.iter().position(same_sort) {
        cure.subjects.extend(cures.remove(index).subjects);
        // The oldest have most likely left the window.
        cure.subjects.truncate(MAX_SUBJECTS);
    }
    cures.push(cure);
}

/// The agent's window, as the cures change it.
pub fn window(agent: &Agent, cures: &[pb::Cure]) -> Window {
    let mut window = Window {
        mode: find(cures, CureKind::TextHistory).map_or(agent.history, |_| HistoryMode::Text),
        max_chars: agent.history_max_chars,
        result_max_chars: agent.result_max_chars,
        summarizes: matches!(agent.compaction, Compaction::Summary(_)),
    };
    if let Some(smaller) = find(cures, CureKind::SmallerWindow) {
        window.max_chars = window.max_chars.min(smaller.limit as usize);
        let share = SHORTEST_RESULT.max(window.max_chars / RESULTS_PER_WINDOW);
        window.result_max_chars = window.result_max_chars.min(share);
    }
    if window.summarizes {
        window.max_chars -= room_for_summary(window.max_chars);
    }
    window
}

/// How a cure names an image or a text.
fn subject(bytes: &[u8]) -> String {
    fermata_common::digest(bytes)[..16].to_owned()
}

fn image_subject(image: &pb::Attachment) -> String {
    match &image.source {
        Some(pb::attachment::Source::Data(bytes)) => subject(bytes),
        Some(pb::attachment::Source::Url(url)) => subject(url.as_bytes()),
        None => String::new(),
    }
}

fn is_reasoning(part: &pb::Part) -> bool {
    matches!(part.kind, Some(pb::part::Kind::Reasoning(_))) || !part.provider_data_json.is_empty()
}
