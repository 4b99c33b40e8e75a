//! Finds where two timelines part. A timeline is a list of sizes, negative for a free.

/// Where the timelines part: an index into each, which may be its length.
#[derive(Debug, PartialEq)]
pub(super) struct Difference {
    pub(super) kind: Kind,
    pub(super) theirs: usize,
    pub(super) ours: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    /// The next allocations have different sizes, or PyTorch has none left.
    Allocation,
    /// PyTorch frees a tensor before the next allocation, and the estimator does not.
    OnlyTheyFree,
    /// The estimator frees a tensor before the next allocation, and PyTorch does not.
    OnlyWeFree,
}

/// After a difference, the timelines have met again where so many allocations in a row agree.
const AGREEING: usize = 8;
/// How many allocations, of both timelines together, may lie before that.
const MOST_SKIPPED: usize = 256;

/// Frees with no allocation between them may come in any order, since the allocator ends up the same.
///
/// The comparison ends at our last allocation, because PyTorch runs more steps than the estimator records. It also
/// ends at a difference after which the timelines do not meet again.
pub(super) fn differences(theirs: &[i128], ours: &[i128]) -> Vec<Difference> {
    let their_turns = turns(theirs);
    let our_turns = turns(ours);
    let mut their_rest = &their_turns[..];
    let mut our_rest = &our_turns[..];
    let mut found = Vec::new();
    while let Some(our) = our_rest.first() {
        let their = their_rest.first();
        if let Some(their) = their.filter(|their| their.bytes == our.bytes) {
            found.extend(difference_in_frees(their, our));
        } else {
            let their_index = their.map_or(theirs.len(), |their| their.index);
            found.push(Difference { kind: Kind::Allocation, theirs: their_index, ours: our.index });
            let Some([their_skip, our_skip]) = meeting_point(their_rest, our_rest) else { break };
            their_rest = &their_rest[their_skip..];
            our_rest = &our_rest[our_skip..];
        }
        their_rest = &their_rest[1..];
        our_rest = &our_rest[1..];
    }
    found
}

/// An allocation, and the frees since the one before it.
struct Turn<'a> {
    frees: &'a [i128],
    bytes: i128,
    /// The allocation's index in its timeline.
    index: usize,
}

fn turns(events: &[i128]) -> Vec<Turn<'_>> {
    let mut turns = Vec::new();
    let mut start = 0;
    for (index, &bytes) in events.iter().enumerate().filter(|&(_, &bytes)| bytes > 0) {
        turns.push(Turn { frees: &events[start..index], bytes, index });
        start = index + 1;
    }
    turns
}

fn difference_in_frees(their: &Turn, our: &Turn) -> Option<Difference> {
    if let Some(place) = first_unmatched(their.frees, our.frees) {
        let theirs = their.index - their.frees.len() + place;
        return Some(Difference { kind: Kind::OnlyTheyFree, theirs, ours: our.index });
    }
    let ours = our.index - our.frees.len() + first_unmatched(our.frees, their.frees)?;
    Some(Difference { kind: Kind::OnlyWeFree, theirs: their.index, ours })
}

/// The fewest turns to skip in each, so that the next allocations agree.
fn meeting_point(theirs: &[Turn], ours: &[Turn]) -> Option<[usize; 2]> {
    fn next_sizes<'a>(turns: &'a [Turn], skip: usize) -> impl Iterator<Item = i128> + 'a {
        turns.iter().skip(skip).take(AGREEING).map(|turn| turn.bytes)
    }
    let mut skips = (1..=MOST_SKIPPED).flat_map(|total| (0..=total).map(move |ours| [total - ours, ours]));
    skips.find(|&[their_skip, our_skip]| {
        our_skip + AGREEING <= ours.len() && next_sizes(theirs, their_skip).eq(next_sizes(ours, our_skip))
    })
}

/// The index of the first of `frees` that has no partner of its size among `others`.
fn first_unmatched(frees: &[i128], others: &[i128]) -> Option<usize> {
    let mut others = others.to_vec();
    frees.iter().position(|bytes| {
        let partner = others.iter().position(|other| other == bytes);
        partner.map(|index| others.swap_remove(index)).is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::{Difference, Kind, differences};

    fn first_difference(theirs: &[i128], ours: &[i128]) -> Option<Difference> {
        differences(theirs, ours).into_iter().next()
    }

    #[test]
    fn the_comparison_goes_on_where_the_timelines_meet_again() {
        let same: Vec<i128> = (10..20).collect();
        let theirs = [&[1, 5, -5], &same[..], &same[..]].concat();
        let ours = [&[1], &same[..], &[7], &same[..]].concat();
        let places: Vec<_> = differences(&theirs, &ours).iter().map(|it| [it.theirs, it.ours]).collect();
        assert_eq!(places, [[1, 1], [13, 11]]);
    }

    #[test]
    fn the_order_of_adjacent_frees_and_later_steps_are_no_difference() {
        assert_eq!(first_difference(&[1, 2, -1, -2, 3, -3, 9], &[1, 2, -2, -1, 3]), None);
    }

    #[test]
    fn a_missing_temporary_is_pointed_at() {
        let found = first_difference(&[1, 5, 2, -5, -1, 3], &[1, 2, -1, 3]);
        assert_eq!(found, Some(Difference { kind: Kind::Allocation, theirs: 1, ours: 1 }));
    }

    #[test]
    fn a_tensor_that_lives_too_long_or_too_briefly_is_pointed_at() {
        let early = [1, 1, 2, -2, -1, -1, 3];
        let late = [1, 1, 2, -1, -2, 3, -1];
        let kind = Kind::OnlyTheyFree;
        assert_eq!(first_difference(&early, &late), Some(Difference { kind, theirs: 5, ours: 5 }));
        let kind = Kind::OnlyWeFree;
        assert_eq!(first_difference(&late, &early), Some(Difference { kind, theirs: 5, ours: 5 }));
    }

    #[test]
    fn an_allocation_after_the_end_of_theirs_is_a_difference() {
        let found = first_difference(&[1, -1], &[1, -1, 2]);
        assert_eq!(found, Some(Difference { kind: Kind::Allocation, theirs: 2, ours: 2 }));
    }
}
