//! PyTorch's CUDA caching allocator (`c10/cuda/CUDACachingAllocator.cpp`), with a card's limit.
//!
//! It takes segments from the driver, cuts blocks from them, and gives nothing back until the driver
//! refuses a request. What it holds (*reserved*) is therefore more than what tensors use (*allocated*).
//!
//! 1. A request is rounded up to 512 B. Up to 1 MiB it uses its stream's small pool, and above that the large one.
//! 2. It takes the smallest free block that fits. Ties go to the oldest segment, then the lowest address.
//! 3. On a miss it asks the driver for 2 MiB (small), 20 MiB (under 10 MiB), or the request rounded up to 2 MiB.
//! 4. The rest of the block is split off, unless that is 1 MiB or less in the large pool. It then counts as allocated.
//! 5. A freed block merges with free neighbours in its segment.
//! 6. When the driver refuses, every wholly free segment goes back, and it asks once more.
//! 7. With expandable segments each pool is one range, mapped in pages of 2 or 20 MiB. Any rest is split off, growth
//!    maps only the shortfall, and a release unmaps whole free pages.
//!
//! One answer makes millions of requests, so the steps of a request are always inlined. That is measurably faster.

mod blocks;
mod by_size;
mod expandable;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::ops::Range;

use blocks::{Blocks, State};

const MIB: u64 = 1 << 20;
/// Every request is rounded up to a multiple of this.
const GRAIN: u64 = 512;
/// The largest request that the small pool serves.
const SMALL_REQUEST: u64 = MIB;
/// From this size on, a request gets a segment of its own.
const HUGE_REQUEST: u64 = 10 * MIB;
/// Stands for "no limit", and keeps every sum of sizes inside a `u64`.
pub(crate) const NO_LIMIT: u64 = 1 << 60;

/// Names a block while it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockId(NonZeroU32);

impl BlockId {
    pub(crate) const FIRST: Self = Self(NonZeroU32::MIN);

    fn nth(index: usize) -> Self {
        Self(Self::FIRST.0.saturating_add(index as u32))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A CUDA stream. A block is only ever reused on the one that first took it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Main,
    /// FSDP's, for gathering weights and for scattering gradients.
    Gather,
    Scatter,
}

/// Each stream has a pool for small requests and one for large ones, which never share a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pool(u8);

impl Pool {
    const ALL: [Self; 6] = [Self(0), Self(1), Self(2), Self(3), Self(4), Self(5)];

    fn of(stream: Stream, size: u64) -> Self {
        Self(2 * stream as u8 + u8::from(size > SMALL_REQUEST))
    }

    fn is_large(self) -> bool {
        self.0 % 2 == 1
    }

    fn index(self) -> usize {
        self.0.into()
    }

    /// The size of a shared segment, and of a page in an expandable one.
    fn page(self) -> u64 {
        if self.is_large() { 20 * MIB } else { 2 * MIB }
    }
}

/// How the allocator takes memory from the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segments {
    /// PyTorch's default: a new segment for each request that no free block serves.
    Fixed,
    /// `expandable_segments:True`: one range for each pool, mapped page by page.
    Expandable,
}

/// The driver refused a request, even after the allocator gave back all that it could.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OutOfMemory;

/// The allocator of one card.
#[derive(Debug)]
pub(crate) struct Allocator {
    blocks: Blocks,
    segments: Segments,
    limit: u64,
    reserved: u64,
    peak_reserved: u64,
    /// The lowest limit under which some refused request might have been granted.
    least_refused: u64,
    misses: u64,
    /// Addresses only rise, so among equal free blocks the oldest segment's comes first.
    next_address: u64,
}

impl Allocator {
    /// An empty allocator that the driver lets hold `limit` bytes.
    pub(crate) fn new(segments: Segments, limit: Option<u64>) -> Self {
        let limit = limit.map_or(NO_LIMIT, |limit| limit.min(NO_LIMIT));
        let blocks = match segments {
            Segments::Fixed => Blocks::default(),
            Segments::Expandable => expandable::address_ranges(),
        };
        Self {
            blocks,
            segments,
            limit,
            reserved: 0,
            peak_reserved: 0,
            least_refused: u64::MAX,
            misses: 0,
            next_address: 0,
        }
    }

    /// Bytes taken from the driver, as `torch.cuda.memory_reserved` counts them.
    pub(crate) fn reserved(&self) -> u64 {
        self.reserved
    }

    /// `torch.cuda.max_memory_reserved`.
    pub(crate) fn peak_reserved(&self) -> u64 {
        self.peak_reserved
    }

    /// The limits under which each request would have gone alike, up to the first that failed.
    pub(crate) fn alike_limits(&self) -> Range<u64> {
        self.peak_reserved..self.least_refused
    }

    /// How many requests have had to go to the driver.
    pub(crate) fn misses(&self) -> u64 {
        self.misses
    }

    /// The bytes that a block counts for, which may be more than were asked for.
    pub(crate) fn size(&self, block: BlockId) -> u64 {
        self.blocks[block].size
    }

    pub(crate) fn address(&self, block: BlockId) -> u64 {
        self.blocks[block].address
    }

    /// Takes a block of at least `bytes`.
    pub(crate) fn allocate(&mut self, bytes: u64, stream: Stream) -> Result<BlockId, OutOfMemory> {
        let (block, size) = self.find(bytes, stream)?;
        self.blocks.take_front(block, size);
        Ok(block)
    }

    /// Takes a block and gives it back at once, which leaves the free blocks as they were. Returns its size.
    pub(crate) fn borrow(&mut self, bytes: u64, stream: Stream) -> Result<u64, OutOfMemory> {
        Ok(self.find(bytes, stream)?.1)
    }

    /// The free block that serves a request, and how much of it the request gets.
    #[inline(always)]
    fn find(&mut self, bytes: u64, stream: Stream) -> Result<(BlockId, u64), OutOfMemory> {
        self.check_limit(bytes)?;
        let size = bytes.max(1).next_multiple_of(GRAIN);
        let pool = Pool::of(stream, size);
        let block = match self.best_fit(pool, size) {
            Some(block) => block,
            None => self.ask_driver(pool, size)?,
        };
        let rest = self.size(block) - size;
        let should_split = !pool.is_large() || self.segments == Segments::Expandable || rest > SMALL_REQUEST;
        Ok((block, if should_split { size } else { size + rest }))
    }

    /// If the driver refuses, all that is cached goes back to it, and it is asked once more.
    #[cold]
    fn ask_driver(&mut self, pool: Pool, size: u64) -> Result<BlockId, OutOfMemory> {
        self.misses += 1;
        self.grow(pool, size).or_else(|OutOfMemory| {
            self.release();
            self.grow(pool, size)
        })
    }

    /// Returns a block to the cache. Nothing goes back to the driver.
    pub(crate) fn free(&mut self, block: BlockId) {
        self.blocks.put(block, State::Free);
    }

    #[inline(always)]
    fn best_fit(&self, pool: Pool, size: u64) -> Option<BlockId> {
        match self.segments {
            Segments::Fixed => self.blocks.smallest_free(pool, size),
            Segments::Expandable => self.best_fit_expandable(pool, size),
        }
    }

    /// Asks the driver for enough to make a free block of at least `size`.
    fn grow(&mut self, pool: Pool, size: u64) -> Result<BlockId, OutOfMemory> {
        if self.segments == Segments::Expandable {
            return self.map_pages(pool, size);
        }
        let size = if size < HUGE_REQUEST { pool.page() } else { size.next_multiple_of(2 * MIB) };
        // Only a job of exabytes, which gives back and takes segments often, uses up the addresses.
        let end = self.next_address.checked_add(size).ok_or(OutOfMemory)?;
        self.reserve(size)?;
        let block = self.blocks.add_segment(pool, self.next_address, size, State::Free);
        self.next_address = end;
        Ok(block)
    }

    fn reserve(&mut self, bytes: u64) -> Result<(), OutOfMemory> {
        self.check_limit(self.reserved + bytes)?;
        self.reserved += bytes;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        Ok(())
    }

    fn check_limit(&mut self, total: u64) -> Result<(), OutOfMemory> {
        if total > self.limit {
            self.least_refused = self.least_refused.min(total);
            return Err(OutOfMemory);
        }
        Ok(())
    }

    /// Gives the driver back all that no tensor has a share in.
    fn release(&mut self) {
        for pool in Pool::ALL {
            for block in self.blocks.free_from(pool, 0).collect::<Vec<_>>() {
                self.reserved -= match self.segments {
                    Segments::Fixed => self.blocks.remove_if_whole_segment(block),
                    Segments::Expandable => self.unmap_pages(block),
                };
            }
        }
    }
}
