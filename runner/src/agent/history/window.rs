//! Chooses which entries a prompt keeps, and whose results it cuts.
//!
//! The boundaries rest on a grid over the conversation's running size. New entries do not move that
//! grid, so a boundary stands still for many steps and then jumps, with no state to remember. Running
//! totals make the choice a binary search, whatever has been dropped.

use std::collections::BTreeMap;

use super::{chars, plural, transcript::Conversation};
use crate::agent::prompt::READ_RESULT;

/// A boundary moves by this part of the window.
const STRIDES: usize = 4;
/// Steering that the model has read stays pinned within this part of the window.
const STEERING_SHARE: usize = 4;

/// An entry's size in characters.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// With its results cut.
    pub cut: usize,
    /// What its whole results add to that.
    pub extra: usize,
}

/// Running totals of the entries' sizes, for one mode and one cap on results.
#[derive(Default)]
pub struct Sizes {
    cap: usize,
    /// How many entries are forgotten, their total, and the sizes of the pinned ones among them.
    start: usize,
    forgotten: Size,
    pinned: BTreeMap<usize, Size>,
    through: Vec<Size>,
}

/// What is to be measured.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub conversation: &'a Conversation,
    /// The total of the entries that it has forgotten.
    pub forgotten: Size,
    pub cap: usize,
}

impl Sizes {
    pub fn cap(&self) -> usize {
        self.cap
    }

    pub fn forget_from(&mut self, entry: usize) {
        self.through.truncate(entry.saturating_sub(self.start));
    }

    /// Measures those of the first `entries` that are new.
    pub fn update(&mut self, source: Source, entries: usize, measure: impl Fn(usize) -> Size) {
        let Source { conversation, forgotten, cap } = source;
        let start = conversation.entries.start();
        if (self.cap, self.start) != (cap, start) {
            let pinned = conversation.pinned.keys().map(|&pin| (pin, measure(pin))).collect();
            *self = Self { cap, start, forgotten, pinned, through: Vec::new() };
        }
        for entry in start + self.through.len()..entries {
            let (before, size) = (self.before(entry), measure(entry));
            self.through
                .push(Size { cut: before.cut + size.cut, extra: before.extra + size.extra });
        }
    }

    /// The total of the entries before `entry`. The forgotten ones count as if the first had all
    /// their size, which moves no boundary: what follows them is more than a window by itself.
    pub fn before(&self, entry: usize) -> Size {
        match entry.checked_sub(self.start + 1) {
            Some(last) => self.through[last],
            None if entry == 0 => Size::default(),
            None => self.forgotten,
        }
    }

    pub fn between(&self, start: usize, end: usize) -> Size {
        let (start, end) = (self.before(start), self.before(end));
        Size { cut: end.cut - start.cut, extra: end.extra - start.extra }
    }

    pub fn of(&self, entry: usize) -> Size {
        self.pinned.get(&entry).copied().unwrap_or_else(|| self.between(entry, entry + 1))
    }
}

/// One message of a prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    Whole(usize),
    Cut(usize),
    /// So many entries are dropped here.
    Gap(usize),
}

pub fn gap_note(entries: usize) -> String {
    let dropped = plural(entries, "earlier message");
    format!("[{dropped} omitted here. {READ_RESULT} lists all tool results.]")
}

pub struct Layout {
    pub pieces: Vec<Piece>,
    pub chars: usize,
    pub minimal: bool,
    /// No entry from here on is dropped.
    pub dropped: usize,
    /// Which piece is the last gap.
    pub last_gap: Option<usize>,
}

/// What is to be laid out.
pub struct Material<'a> {
    pub conversation: &'a Conversation,
    pub sizes: &'a Sizes,
    /// How many of the conversation's entries take part.
    pub entries: usize,
    /// The size of everything else in the prompt.
    pub frame_chars: usize,
    /// What a gap takes besides its note.
    pub gap_chars: usize,
}

impl Material<'_> {
    pub fn lay_out(&self, max_chars: usize) -> Layout {
        let required = Plan { page: self, pins: self.pins(0) };
        let end = self.entries;
        // Dropping a few short entries can take more room than it frees.
        let (least, fewest) = (required.chars(0, end), 0).min((required.chars(end, end), end));
        let generous = Plan { page: self, pins: self.pins(max_chars / STEERING_SHARE) };
        let is_generous = generous.pins != required.pins && generous.chars(end, end) <= max_chars;
        let plan = if is_generous { &generous } else { &required };
        let (keep_from, whole_from) = match max_chars.checked_sub(least) {
            Some(room) => {
                let stride = stride(max_chars, room);
                let keep_from = plan.keep_from(max_chars, stride);
                (keep_from, plan.whole_from(keep_from, max_chars, stride))
            }
            None => (fewest, end),
        };
        let chars = plan.chars(keep_from, whole_from);
        let pieces = plan.pieces(keep_from, whole_from);
        let last_gap = pieces.iter().rposition(|piece| matches!(piece, Piece::Gap(_)));
        let dropped = last_gap.map_or(0, |_| keep_from);
        Layout { pieces, chars, minimal: chars <= least, dropped, last_gap }
    }

    /// The entries that are never dropped, in order.
    fn pins(&self, mut steering_chars: usize) -> Vec<usize> {
        let talk = self.conversation;
        let last = talk.entries.len().checked_sub(1);
        let named = [talk.first_message, talk.task, talk.newest_turn, talk.late_calls, last];
        let mut pins: Vec<usize> = named.into_iter().flatten().collect();
        pins.extend(talk.open_calls().map(|call| call.entry));

        let read =
            talk.steering.partition_point(|steering| Some(steering.entry) < talk.newest_turn);
        let (read, unread) = talk.steering.split_at(read);
        pins.extend(unread.iter().map(|steering| steering.entry));
        for steering in read.iter().rev() {
            if let Some(left) = steering_chars.checked_sub(self.sizes.of(steering.entry).cut) {
                steering_chars = left;
                pins.push(steering.entry);
            }
        }
        pins.retain(|&pin| pin < self.entries);
        pins.sort_unstable();
        pins.dedup();
        pins
    }
}

/// Where pins leave little room, a full stride would drop all the rest. Halving keeps the old grid
/// lines among the new.
fn stride(max_chars: usize, room: usize) -> usize {
    let mut stride = max_chars / STRIDES;
    while stride > room / 2 {
        stride /= 2;
    }
    stride.max(1)
}

struct Plan<'a> {
    page: &'a Material<'a>,
    pins: Vec<usize>,
}

impl Plan<'_> {
    /// Entries before this are dropped, unless pinned. None is, while cutting results is enough.
    fn keep_from(&self, max_chars: usize, stride: usize) -> usize {
        let (sizes, end) = (self.page.sizes, self.page.entries);
        if self.chars(0, end) <= max_chars {
            return 0;
        }
        let target = self.target(max_chars, stride);
        let mut from = first_where(end, |from| sizes.between(from, end).cut <= target);
        loop {
            from = self.next_grid_line(from, stride, |size| size.cut);
            if from == end || self.chars(from, end) <= target {
                return from;
            }
            from += 1;
        }
    }

    /// Results before this are cut. The newest turn's are cut only if they must be.
    fn whole_from(&self, keep_from: usize, max_chars: usize, stride: usize) -> usize {
        let needed =
            first_where(self.page.entries, |from| self.chars(keep_from, from) <= max_chars);
        let from = match keep_from {
            0 => self.next_grid_line(needed, stride, |size| size.extra),
            _ => self.cut_since_last_drop(keep_from, max_chars, stride),
        };
        from.min(self.page.conversation.newest_turn.unwrap_or_default()).max(needed)
    }

    /// The size, with every result cut, past which more is dropped. It leaves room to show the next
    /// long results whole.
    fn target(&self, max_chars: usize, stride: usize) -> usize {
        let has_long_results = self.page.sizes.before(self.page.entries).extra > 0;
        max_chars.saturating_sub(if has_long_results { stride } else { 0 })
    }

    /// A drop costs the provider's cache anyway, so it cuts all results but the newest. So does each
    /// overflow after it; this retraces those, over at most a stride of entries.
    fn cut_since_last_drop(&self, keep_from: usize, max_chars: usize, stride: usize) -> usize {
        let (sizes, end) = (self.page.sizes, self.page.entries);
        let overhead = self.chars(keep_from, end) - sizes.between(keep_from, end).cut;
        let grid_line = sizes.before(keep_from).cut / stride * stride;
        let kept = self.target(max_chars, stride).saturating_sub(overhead + stride);
        let end_at_drop = first_where(end, |entry| sizes.before(entry).cut >= grid_line + kept);

        let first = end_at_drop.saturating_sub(1).max(keep_from);
        (first..end).fold(first, |from, newest| {
            let all_cut = overhead + sizes.between(keep_from, newest + 1).cut;
            let fits = |&from: &usize| all_cut + sizes.between(from, newest + 1).extra <= max_chars;
            [from, newest].into_iter().find(fits).unwrap_or(newest + 1)
        })
    }

    /// The first entry from `from` on at which the running total enters a new stride, or the end.
    fn next_grid_line(&self, from: usize, stride: usize, total: fn(Size) -> usize) -> usize {
        let Some(previous) = from.checked_sub(1) else { return 0 };
        let strides = |entry| total(self.page.sizes.before(entry)) / stride;
        first_where(self.page.entries, |entry| strides(entry) > strides(previous))
    }

    fn chars(&self, keep_from: usize, whole_from: usize) -> usize {
        let Material { sizes, entries: end, frame_chars, gap_chars, .. } = *self.page;
        let older = self.older(keep_from, whole_from).into_iter().map(|piece| match piece {
            Piece::Whole(entry) => sizes.of(entry).cut + sizes.of(entry).extra,
            Piece::Cut(entry) => sizes.of(entry).cut,
            Piece::Gap(entries) => chars(&gap_note(entries)) + gap_chars,
        });
        let extra = sizes.between(whole_from.max(keep_from), end).extra;
        frame_chars + older.sum::<usize>() + sizes.between(keep_from, end).cut + extra
    }

    fn pieces(&self, keep_from: usize, whole_from: usize) -> Vec<Piece> {
        // Only a bookmark that does not fit its log would reach further back.
        let keep_from = keep_from.max(self.page.sizes.start);
        let mut pieces = self.older(keep_from, whole_from);
        pieces.extend((keep_from..self.page.entries).map(|entry| self.piece(entry, whole_from)));
        pieces
    }

    /// What stands for the entries before `keep_from`: pins, and the gaps around them.
    fn older(&self, keep_from: usize, whole_from: usize) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut next = 0;
        for &pin in self.pins.iter().take_while(|&&pin| pin < keep_from) {
            pieces.extend((pin > next).then(|| Piece::Gap(pin - next)));
            pieces.push(self.piece(pin, whole_from));
            next = pin + 1;
        }
        pieces.extend((keep_from > next).then(|| Piece::Gap(keep_from - next)));
        pieces
    }

    fn piece(&self, entry: usize, whole_from: usize) -> Piece {
        if entry < whole_from && self.page.sizes.of(entry).extra > 0 {
            Piece::Cut(entry)
        } else {
            Piece::Whole(entry)
        }
    }
}

/// The first index below `end` from which on `holds` is true, or `end`.
fn first_where(end: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, end);
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
