//! `expandable_segments:True`: each pool is one long range of addresses, mapped page by page.

use std::iter::successors;

use super::blocks::{Blocks, State};
use super::{Allocator, BlockId, NO_LIMIT, OutOfMemory, Pool};

/// An unmapped range for each pool, longer than any limit.
pub(super) fn address_ranges() -> Blocks {
    let mut blocks = Blocks::default();
    for pool in Pool::ALL {
        blocks.add_segment(pool, 0, (4 * NO_LIMIT).next_multiple_of(pool.page()), State::Unmapped);
    }
    blocks
}

impl Allocator {
    /// The smallest free block that fits, where a block counts with the room it has to grow.
    /// The end of the range is thereby used last.
    pub(super) fn best_fit_expandable(&self, pool: Pool, size: u64) -> Option<BlockId> {
        let reach = |id: BlockId| {
            let after = self.blocks[id].after.map(|after| self.blocks[after]);
            self.size(id) + after.filter(|after| after.state == State::Unmapped).map_or(0, |after| after.size)
        };
        let mut candidates = self.blocks.free_from(pool, size);
        let mut best = candidates.next()?;
        for next in candidates {
            if reach(next) >= reach(best) {
                break;
            }
            best = next;
        }
        Some(best)
    }

    /// Maps the pages that are missing for a free block of `size`, at the lowest address with room.
    pub(super) fn map_pages(&mut self, pool: Pool, size: u64) -> Result<BlockId, OutOfMemory> {
        let blocks = &self.blocks;
        let untaken_from = |first| {
            successors(Some(first), |&id| blocks[id].after).take_while(|&id| blocks[id].state != State::Taken)
        };
        let first = blocks
            .unmapped(pool)
            .map(|hole| blocks[hole].before.filter(|&id| blocks[id].state == State::Free).unwrap_or(hole))
            .find(|&first| untaken_from(first).map(|id| blocks[id].size).sum::<u64>() >= size)
            .ok_or(OutOfMemory)?;
        let end = (blocks[first].address + size).next_multiple_of(pool.page());
        let holes: Vec<(BlockId, u64)> = untaken_from(first)
            .filter(|&id| blocks[id].state == State::Unmapped && blocks[id].address < end)
            .map(|id| (id, blocks[id].size.min(end - blocks[id].address)))
            .collect();

        self.reserve(holes.iter().map(|&(_, bytes)| bytes).sum())?;
        let mut joined = first;
        for (hole, bytes) in holes {
            self.blocks.take(hole);
            self.cut_off(hole, bytes, State::Unmapped);
            self.blocks.put(hole, State::Free);
            joined = hole;
        }
        Ok(joined)
    }

    /// Unmaps the whole pages inside a free block, and returns their bytes.
    pub(super) fn unmap_pages(&mut self, id: BlockId) -> u64 {
        let block = self.blocks[id];
        let page = block.pool.page();
        let start = block.address.next_multiple_of(page);
        let end = (block.address + block.size) / page * page;
        if end <= start {
            return 0;
        }
        self.blocks.take(id);
        self.cut_off(id, end - block.address, State::Free);
        let mut pages = id;
        if start > block.address {
            pages = self.blocks.split(id, start - block.address);
            self.blocks.put(id, State::Free);
        }
        self.blocks.put(pages, State::Unmapped);
        end - start
    }

    /// Leaves what a taken block has beyond `size` in `state`.
    fn cut_off(&mut self, id: BlockId, size: u64, state: State) {
        if self.size(id) > size {
            let rest = self.blocks.split(id, size);
            self.blocks.put(rest, state);
        }
    }
}
