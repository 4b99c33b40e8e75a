//! The sizes that an allocator's message gives. All text here is in lower case.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::table::compile;

const SIZE: &str = r"(?<number>\d[\d,]*\.?\d*) ?(?<unit>[kmgtpe]i?b?|bytes|b)?\b";
/// More than a CUDA context and its libraries take.
const LARGEST_CONTEXT: u64 = 2 << 30;
/// PyTorch asks the driver for whole segments, so a request can fail with this much more free.
const SEGMENT: u64 = 20 << 20;

fn around(before: &str, after: &str) -> Regex {
    compile(&format!("{before}{SIZE}{after}"))
}

fn first(pattern: &Regex, text: &str) -> Option<u64> {
    bytes(&pattern.captures(text.as_bytes())?)
}

/// The size of the request that failed, from a line that tells of it.
pub(super) fn requested(line: &str) -> Option<u64> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let verbs = r"(allocate|allocating|alloc|allocation of|of size|requested bytes of|buffer size|size:|to map|to reserve|tensor with|requested( size| memory)?|request for)";
        // Where a rounded size is followed by the exact one, take that.
        [
            compile(r"\((?<number>\d+)( bytes|b)\)"),
            around(&format!("{verbs}:? ?"), ""),
            around(" size ", " bytes"),
        ]
    });
    PATTERNS.iter().find_map(|pattern| first(pattern, line))
}

/// The same from a message of several lines, by words that nothing else in a log has.
pub(super) fn stated_request(message: &str) -> Option<u64> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| around("(tried to allocate|requested( memory)? ?:) ", ""));
    first(&PATTERN, message)
}

/// Where a card's memory had gone, by PyTorch's message.
#[derive(Default)]
pub(super) struct Card {
    /// What other processes hold, if that is much and the request would have fitted without them.
    pub(super) held_by_others: Option<u64>,
    pub(super) others_hold_most: bool,
    /// The figures leave no room for another process of any size.
    pub(super) is_alone: bool,
    /// The process has much of the card through another framework.
    pub(super) is_held_outside_pytorch: bool,
    /// PyTorch held enough unused memory for the request, only not in one piece.
    pub(super) is_fragmented: bool,
}

impl Card {
    pub(super) fn read(message: &str, requested: u64) -> Self {
        static PATTERNS: LazyLock<[Regex; 8]> = LazyLock::new(|| {
            [
                around("total capaci?ty of ", ""),
                around("; ", " total capacity"),
                around(" ", " (is )?free"),
                around(" ", " (is allocated by pytorch|already allocated)"),
                around(" ", " (is reserved by pytorch but unallocated|cached)"),
                around(" ", " reserved in total"),
                around("this process has ", ""),
                around(r"process \d+ has ", ""),
            ]
        });
        // What follows may be another rank's message.
        let end = message.match_indices("tried to allocate").nth(1).map_or(message.len(), |(place, _)| place);
        let message = &message[..end];
        let [patterns @ .., listed] = &*PATTERNS;
        let [total, old_total, free, allocated, unused, reserved, own] =
            patterns.each_ref().map(|pattern| first(pattern, message));
        let total = total.or(old_total);
        let unused = unused.or_else(|| reserved?.checked_sub(allocated?));
        // A few unused blocks are always there, and a full card is not fixed by joining them.
        let is_fragmented =
            unused.is_some_and(|unused| unused >= requested && unused >= total.unwrap_or(0) / 20);
        let (Some(total), Some(free), Some(allocated), Some(unused)) = (total, free, allocated, unused)
        else {
            return Self { is_fragmented, ..Self::default() };
        };

        let reserved = allocated.saturating_add(unused);
        let mut listed: Vec<u64> =
            listed.captures_iter(message.as_bytes()).filter_map(|it| bytes(&it)).collect();
        listed.sort_unstable();
        // In a container PyTorch cannot tell its own process, and lists it with the others.
        let own = own.or_else(|| {
            let index = listed.iter().position(|&held| held >= reserved)?;
            Some(listed.remove(index))
        });
        let listed = listed.into_iter().fold(0, u64::saturating_add);
        let unexplained = total.saturating_sub(free).saturating_sub(own.unwrap_or(reserved));
        let lists_much = own.is_some() && listed >= total / 10;
        let others = if lists_much { listed } else { unexplained };
        // Without this process's own figure, its CUDA context is part of what is unexplained.
        let is_much = match own {
            Some(_) => lists_much || (unexplained >= total / 10 && unexplained > LARGEST_CONTEXT / 2),
            None => unexplained >= total / 5 && unexplained > LARGEST_CONTEXT,
        };
        let would_make_room =
            |held: u64| free < requested.saturating_add(SEGMENT) && requested <= free.saturating_add(held);
        let outside = own.unwrap_or(0).saturating_sub(reserved);
        Self {
            held_by_others: (is_much && would_make_room(others)).then_some(others),
            others_hold_most: others > total / 2,
            is_alone: !is_much,
            is_held_outside_pytorch: outside > LARGEST_CONTEXT.max(total / 3) && would_make_room(outside),
            is_fragmented,
        }
    }
}

/// Allocators mean powers of 1024, whatever they write.
fn bytes(found: &Captures) -> Option<u64> {
    let number: f64 = str::from_utf8(&found["number"]).ok()?.replace(',', "").parse().ok()?;
    let prefix =
        found.name("unit").and_then(|unit| b"kmgtpe".iter().position(|&own| own == unit.as_bytes()[0]));
    let bytes = number * 1024f64.powi(prefix.map_or(0, |place| place as i32 + 1));
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}
