//! Segments as chains of blocks, with the free ones indexed by size.

use std::collections::BTreeMap;
use std::ops::Index;

use super::by_size::BySize;
use super::{BlockId, Pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Taken,
    Free,
    /// Addresses of an expandable segment that have no memory behind them.
    Unmapped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) pool: Pool,
    pub(super) state: State,
    pub(super) before: Option<BlockId>,
    pub(super) after: Option<BlockId>,
}

/// All blocks of one allocator. Two neighbours are never both free, or both unmapped.
#[derive(Debug, Default)]
pub(super) struct Blocks {
    all: Vec<Block>,
    unused_ids: Vec<BlockId>,
    /// For each pool.
    free: [BySize; Pool::ALL.len()],
    /// For each pool, by address.
    unmapped: [BTreeMap<u64, BlockId>; Pool::ALL.len()],
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    fn index(&self, id: BlockId) -> &Block {
        &self.all[id.index()]
    }
}

impl Blocks {
    /// Adds a segment that is one block.
    pub(super) fn add_segment(&mut self, pool: Pool, address: u64, size: u64, state: State) -> BlockId {
        let id = self.add(Block { address, size, pool, state: State::Taken, before: None, after: None });
        self.put(id, state);
        id
    }

    /// Forgets a free block that fills its segment. Returns the bytes that this gives back.
    pub(super) fn remove_if_whole_segment(&mut self, id: BlockId) -> u64 {
        let Block { before: None, after: None, size, .. } = self[id] else { return 0 };
        self.take(id);
        self.unused_ids.push(id);
        size
    }

    /// The free blocks of at least `size`, smallest first.
    pub(super) fn free_from(&self, pool: Pool, size: u64) -> impl Iterator<Item = BlockId> {
        self.free[pool.index()].all_from(size)
    }

    /// The first of those.
    #[inline(always)]
    pub(super) fn smallest_free(&self, pool: Pool, size: u64) -> Option<BlockId> {
        self.free[pool.index()].first_from(size)
    }

    /// The unmapped blocks, lowest address first.
    pub(super) fn unmapped(&self, pool: Pool) -> impl Iterator<Item = BlockId> {
        self.unmapped[pool.index()].values().copied()
    }

    /// Marks a free or unmapped block as taken.
    #[inline(always)]
    pub(super) fn take(&mut self, id: BlockId) {
        let Block { address, pool, state, .. } = self[id];
        if state == State::Unmapped {
            self.unmapped[pool.index()].remove(&address);
        } else {
            self.free[pool.index()].remove(id);
        }
        self.edit(id).state = State::Taken;
    }

    /// Takes the first `size` bytes of a free block. The rest stays free, and has no free neighbour to merge with.
    #[inline(always)]
    pub(super) fn take_front(&mut self, id: BlockId, size: u64) {
        let Block { address, size: whole, pool, .. } = self[id];
        self.free[pool.index()].remove(id);
        if size < whole {
            let rest = self.split(id, size);
            self.free[pool.index()].insert(rest, whole - size, address + size);
        }
        self.edit(id).state = State::Taken;
    }

    /// Makes a taken block free or unmapped. It swallows its neighbours in the same state.
    #[inline(always)]
    pub(super) fn put(&mut self, id: BlockId, state: State) {
        if let Some(before) = self[id].before.filter(|&other| self[other].state == state) {
            self.swallow(id, before);
            self.edit(id).address = self[before].address;
            self.link(self[before].before, Some(id));
        }
        if let Some(after) = self[id].after.filter(|&other| self[other].state == state) {
            self.swallow(id, after);
            self.link(Some(id), self[after].after);
        }
        self.edit(id).state = state;
        let Block { address, size, pool, .. } = self[id];
        if state == State::Unmapped {
            self.unmapped[pool.index()].insert(address, id);
        } else {
            self.free[pool.index()].insert(id, size, address);
        }
    }

    /// Cuts a block that is in no index down to `size`, and returns the rest, in the same state.
    #[inline(always)]
    pub(super) fn split(&mut self, id: BlockId, size: u64) -> BlockId {
        let whole = self[id];
        let rest = self.add(Block { address: whole.address + size, size: whole.size - size, ..whole });
        self.edit(id).size = size;
        self.link(Some(id), Some(rest));
        self.link(Some(rest), whole.after);
        rest
    }

    fn add(&mut self, block: Block) -> BlockId {
        let Some(id) = self.unused_ids.pop() else {
            self.all.push(block);
            return BlockId::nth(self.all.len() - 1);
        };
        *self.edit(id) = block;
        id
    }

    fn edit(&mut self, id: BlockId) -> &mut Block {
        &mut self.all[id.index()]
    }

    #[inline(always)]
    fn swallow(&mut self, id: BlockId, neighbour: BlockId) {
        self.take(neighbour);
        self.edit(id).size += self[neighbour].size;
        self.unused_ids.push(neighbour);
    }

    fn link(&mut self, first: Option<BlockId>, second: Option<BlockId>) {
        if let Some(first) = first {
            self.edit(first).after = second;
        }
        if let Some(second) = second {
            self.edit(second).before = first;
        }
    }
}
