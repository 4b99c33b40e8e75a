//! The free blocks of one pool, in order of size and then address.
//!
//! Most of an estimate's time goes here. Blocks are binned finely by size, and each bin is a sorted linked list, so a
//! block leaves with no search. A model's layers free many blocks of one size in order of address, so the search for
//! a place looks at the bin's two ends, and then starts where the bin last changed.

use std::iter::successors;

use super::{BlockId, GRAIN};

/// Each power of two is cut into 2⁵ bins.
const FINE_BITS: u32 = 5;
const BINS: usize = 64 << FINE_BITS;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    size: u64,
    address: u64,
    previous: Option<BlockId>,
    next: Option<BlockId>,
}

impl Entry {
    fn key(&self) -> (u64, u64) {
        (self.size, self.address)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Bin {
    first: Option<BlockId>,
    last: Option<BlockId>,
    /// An entry at or beside the last change. It is `None` only if the bin is empty.
    cursor: Option<BlockId>,
}

#[derive(Debug, Default)]
pub(super) struct BySize {
    /// By block.
    entries: Vec<Entry>,
    /// As many as the largest block so far has needed.
    bins: Vec<Bin>,
    /// One bit for each bin that is not empty.
    occupied: [u64; BINS / 64],
}

/// The exponent and the leading bits of the size in grains, which rise with it.
fn bin_of(size: u64) -> usize {
    let grains = size / GRAIN;
    let shift = (grains | 1 << FINE_BITS).ilog2() - FINE_BITS;
    (u64::from(shift << FINE_BITS) + (grains >> shift)) as usize
}

impl BySize {
    #[inline(always)]
    pub(super) fn insert(&mut self, id: BlockId, size: u64, address: u64) {
        let bin = bin_of(size);
        if bin >= self.bins.len() || id.index() >= self.entries.len() {
            self.make_room(bin, id);
        }
        let (previous, next) = self.neighbours(self.bins[bin], (size, address));
        self.entries[id.index()] = Entry { size, address, previous, next };
        self.link(bin, previous, Some(id));
        self.link(bin, Some(id), next);
        self.bins[bin].cursor = Some(id);
        self.occupied[bin / 64] |= 1 << (bin % 64);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: BlockId) {
        let Entry { size, previous, next, .. } = self.entries[id.index()];
        let bin = bin_of(size);
        self.link(bin, previous, next);
        let cursor = next.or(previous);
        self.bins[bin].cursor = cursor;
        self.occupied[bin / 64] &= !(u64::from(cursor.is_none()) << (bin % 64));
    }

    /// The first block of at least `size`.
    #[inline(always)]
    pub(super) fn first_from(&self, size: u64) -> Option<BlockId> {
        let bin = bin_of(size);
        let own = *self.bins.get(bin)?;
        let in_bin = match own.first {
            Some(first) if self.entries[first.index()].size < size => self.neighbours(own, (size, 0)).1,
            first => first,
        };
        in_bin.or_else(|| self.first_after(bin))
    }

    /// All blocks of at least `size`, in order.
    pub(super) fn all_from(&self, size: u64) -> impl Iterator<Item = BlockId> {
        successors(self.first_from(size), |id| {
            let entry = &self.entries[id.index()];
            entry.next.or_else(|| self.first_after(bin_of(entry.size)))
        })
    }

    #[cold]
    fn make_room(&mut self, bin: usize, id: BlockId) {
        self.bins.resize(self.bins.len().max(bin + 1), Bin::default());
        self.entries.resize(self.entries.len().max((id.index() + 1).next_power_of_two()), Entry::default());
    }

    /// The last entry below `key` and the first that is not, in one bin.
    #[inline(always)]
    fn neighbours(&self, bin: Bin, key: (u64, u64)) -> (Option<BlockId>, Option<BlockId>) {
        let entry = |id: BlockId| &self.entries[id.index()];
        if bin.first.is_none_or(|first| entry(first).key() >= key) {
            return (None, bin.first);
        }
        if bin.last.is_none_or(|last| entry(last).key() < key) {
            return (bin.last, None);
        }
        let mut next = bin.cursor;
        let mut previous = next.and_then(|next| entry(next).previous);
        while let Some(id) = next
            && entry(id).key() < key
        {
            previous = next;
            next = entry(id).next;
        }
        while let Some(id) = previous
            && entry(id).key() >= key
        {
            next = previous;
            previous = entry(id).previous;
        }
        (previous, next)
    }

    #[inline(always)]
    fn link(&mut self, bin: usize, first: Option<BlockId>, second: Option<BlockId>) {
        match first {
            Some(first) => self.entries[first.index()].next = second,
            None => self.bins[bin].first = second,
        }
        match second {
            Some(second) => self.entries[second.index()].previous = first,
            None => self.bins[bin].last = first,
        }
    }

    /// The first block in a later bin.
    #[inline(always)]
    fn first_after(&self, bin: usize) -> Option<BlockId> {
        let mut word = bin / 64;
        let mut bits = self.occupied[word] & (!1 << (bin % 64));
        while bits == 0 {
            word += 1;
            bits = *self.occupied.get(word)?;
        }
        self.bins[word * 64 + bits.trailing_zeros() as usize].first
    }
}
