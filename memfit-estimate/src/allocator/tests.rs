//! The allocator's rules by example, its invariants by proptest, and recordings from real cards.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

impl Allocator {
    /// What `torch.cuda.memory_allocated` would say.
    fn allocated(&self) -> u64 {
        let free = Pool::ALL.into_iter().flat_map(|pool| self.blocks.free_from(pool, 0));
        self.reserved() - free.map(|block| self.size(block)).sum::<u64>()
    }
}

fn fixed() -> Allocator {
    Allocator::new(Segments::Fixed, None)
}

#[test]
fn a_first_request_is_rounded_and_gets_the_segment_for_its_size() {
    let cases = [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB - 512, 10 * MIB - 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 512, 10 * MIB + 512, 12 * MIB),
        // A rest of 1 MiB is not split off, and counts as allocated.
        (11 * MIB, 12 * MIB, 12 * MIB),
    ];
    for (request, allocated, reserved) in cases {
        let mut allocator = fixed();
        allocator.allocate(request, Stream::Main).unwrap();
        assert_eq!((allocator.allocated(), allocator.reserved()), (allocated, reserved), "{request} bytes");
    }
}

#[test]
fn free_segments_go_back_only_when_the_driver_refuses() {
    for (limit, reserved) in [(None, 70 * MIB), (Some(50 * MIB), 40 * MIB)] {
        let mut allocator = Allocator::new(Segments::Fixed, limit);
        let first = allocator.allocate(30 * MIB, Stream::Main).unwrap();
        allocator.free(first);
        allocator.allocate(40 * MIB, Stream::Main).unwrap();
        assert_eq!(allocator.reserved(), reserved);
    }
}

#[test]
fn a_small_tensor_pins_a_fixed_segment_but_only_a_page_of_an_expandable_one() {
    let reserved_after = |segments| {
        let mut allocator = Allocator::new(segments, Some(140 * MIB));
        let large = allocator.allocate(100 * MIB, Stream::Main)?;
        allocator.free(large);
        allocator.allocate(2 * MIB, Stream::Main)?;
        allocator.allocate(110 * MIB, Stream::Main).map(|_| allocator.reserved())
    };
    assert_eq!(reserved_after(Segments::Fixed), Err(OutOfMemory));
    assert_eq!(reserved_after(Segments::Expandable), Ok(120 * MIB));
}

#[test]
fn an_expandable_segment_unmaps_a_hole_to_grow_at_its_end() {
    let mut allocator = Allocator::new(Segments::Expandable, Some(120 * MIB));
    let [_, middle, _] = [10, 60, 10].map(|mib| allocator.allocate(mib * MIB, Stream::Main).unwrap());
    allocator.free(middle);
    assert_eq!(allocator.reserved(), 80 * MIB);
    // The two whole pages inside the hole go, and four come.
    allocator.allocate(70 * MIB, Stream::Main).unwrap();
    assert_eq!((allocator.allocated(), allocator.reserved()), (90 * MIB, 120 * MIB));
}

#[derive(Clone, Debug)]
enum Call {
    Allocate(u64),
    Free(prop::sample::Index),
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let size = prop_oneof![1..2 * MIB, MIB..24 * MIB, MIB..200 * MIB, Just(16 * MIB), 64 * MIB..66 * MIB];
    let call = prop_oneof![3 => size.prop_map(Call::Allocate), 2 => any::<prop::sample::Index>().prop_map(Call::Free)];
    prop::collection::vec(call, 1..150)
}

/// Walks every chain from the blocks that are live or indexed, and checks the books against it.
fn check_books(allocator: &Allocator, live: &[BlockId]) {
    let blocks = &allocator.blocks;
    let indexed =
        Pool::ALL.into_iter().flat_map(|pool| blocks.free_from(pool, 0).chain(blocks.unmapped(pool)));
    let known: Vec<BlockId> = indexed.chain(live.iter().copied()).collect();
    let mut extents = BTreeMap::new();
    for &id in &known {
        let block = blocks[id];
        assert_eq!(block.state == State::Taken, live.contains(&id));
        assert!(block.size > 0 && block.size.is_multiple_of(GRAIN));
        assert!(extents.insert((block.pool.0, block.address), block.size).is_none());
        if let Some(after) = block.after {
            assert!(known.contains(&after), "a block is lost");
            assert_eq!((blocks[after].before, blocks[after].address), (Some(id), block.address + block.size));
            assert!(
                block.state == State::Taken || block.state != blocks[after].state,
                "neighbours are not merged"
            );
        }
    }
    for ((&(pool, address), size), &next) in extents.iter().zip(extents.keys().skip(1)) {
        assert!((pool, address + size) <= next, "blocks overlap");
    }
    let total = |state| {
        known
            .iter()
            .map(|&id| blocks[id])
            .filter(|block| block.state == state)
            .map(|block| block.size)
            .sum::<u64>()
    };
    assert_eq!(allocator.allocated(), total(State::Taken));
    assert_eq!(allocator.reserved(), total(State::Taken) + total(State::Free));
    assert!(allocator.reserved() <= allocator.limit);

    // The index finds the best fit that looking at every free block would.
    for wanted in live.iter().map(|&id| blocks[id]) {
        let fits = |&&id: &&BlockId| {
            (blocks[id].state, blocks[id].pool) == (State::Free, wanted.pool)
                && blocks[id].size >= wanted.size
        };
        let best = known.iter().filter(fits).min_by_key(|&&id| (blocks[id].size, blocks[id].address));
        assert_eq!(blocks.smallest_free(wanted.pool, wanted.size), best.copied());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_books_balance_after_any_calls(
        calls in calls(),
        segments in prop_oneof![Just(Segments::Fixed), Just(Segments::Expandable)],
        limit in prop::option::of(0..1500 * MIB),
    ) {
        let mut allocator = Allocator::new(segments, limit);
        let mut live = Vec::new();
        for call in calls {
            let reserved = allocator.reserved();
            match call {
                Call::Allocate(bytes) => match allocator.allocate(bytes, Stream::Main) {
                    Ok(block) => {
                        prop_assert!((bytes..bytes + GRAIN + MIB).contains(&allocator.size(block)));
                        live.push(block);
                    }
                    // It gives up only if even a fresh segment would not fit beside what is pinned.
                    Err(OutOfMemory) => prop_assert!(allocator.reserved() + bytes + 20 * MIB > limit.unwrap()),
                },
                Call::Free(index) if !live.is_empty() => allocator.free(live.swap_remove(index.index(live.len()))),
                Call::Free(_) => {}
            }
            prop_assert!(limit.is_some() || allocator.reserved() >= reserved);
            check_books(&allocator, &live);
        }
        live.into_iter().for_each(|block| allocator.free(block));
        allocator.release();
        prop_assert_eq!((allocator.allocated(), allocator.reserved()), (0, 0));
    }

    #[test]
    fn calls_go_alike_at_both_ends_of_the_alike_limits(
        calls in calls(),
        segments in prop_oneof![Just(Segments::Fixed), Just(Segments::Expandable)],
        limit in 0..1500 * MIB,
    ) {
        let play = |limit| {
            let mut allocator = Allocator::new(segments, Some(limit));
            let mut live = Vec::new();
            let mut levels = Vec::new();
            for call in &calls {
                match call {
                    Call::Allocate(bytes) => match allocator.allocate(*bytes, Stream::Main) {
                        Ok(block) => live.push(block),
                        Err(OutOfMemory) => break,
                    },
                    Call::Free(index) if !live.is_empty() => allocator.free(live.swap_remove(index.index(live.len()))),
                    Call::Free(_) => {}
                }
                levels.push((allocator.allocated(), allocator.reserved()));
            }
            (levels, allocator.alike_limits())
        };
        let (levels, alike) = play(limit);
        prop_assert!(alike.contains(&limit));
        prop_assert_eq!(&play(alike.start).0, &levels);
        prop_assert_eq!(&play(alike.end - 1).0, &levels);
    }

    #[test]
    fn borrowing_is_allocating_and_freeing(
        calls in calls(),
        segments in prop_oneof![Just(Segments::Fixed), Just(Segments::Expandable)],
        limit in prop::option::of(0..1500 * MIB),
    ) {
        let [mut quick, mut plain] = [Allocator::new(segments, limit), Allocator::new(segments, limit)];
        let mut live = Vec::new();
        for (turn, call) in calls.into_iter().enumerate() {
            match call {
                Call::Allocate(bytes) if turn % 2 == 0 => {
                    let block = plain.allocate(bytes, Stream::Main);
                    prop_assert_eq!(quick.borrow(bytes, Stream::Main), block.map(|block| plain.size(block)));
                    block.into_iter().for_each(|block| plain.free(block));
                }
                Call::Allocate(bytes) => {
                    let blocks = [&mut quick, &mut plain].map(|allocator| allocator.allocate(bytes, Stream::Main).ok());
                    prop_assert_eq!(blocks[0].map(|it| quick.address(it)), blocks[1].map(|it| plain.address(it)));
                    live.extend(blocks[0].zip(blocks[1]));
                }
                Call::Free(index) if !live.is_empty() => {
                    let (in_quick, in_plain) = live.swap_remove(index.index(live.len()));
                    quick.free(in_quick);
                    plain.free(in_plain);
                }
                Call::Free(_) => {}
            }
            prop_assert_eq!(quick.reserved(), plain.reserved());
        }
    }
}

/// The rows of a CSV file without quotes, each by its column names.
fn rows(path: &Path) -> Vec<HashMap<String, String>> {
    let text = std::fs::read_to_string(path).unwrap();
    let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned));
    let header = lines.next().unwrap();
    lines.map(|cells| header.clone().zip(cells).collect()).collect()
}

/// Plays a recording, checks every address and segment in it, and returns the reserved peak.
fn replay(path: &Path) -> u64 {
    let (mut allocator, mut live, mut peak) = (fixed(), HashMap::new(), 0);
    let mut driver_gave = 0;
    for row in rows(path) {
        let [address, size] = ["addr", "size"].map(|column| row[column].parse::<u64>().unwrap());
        match row["action"].as_str() {
            "init_segment" => {
                let pool = Pool(u8::from(size != Pool(0).page()));
                allocator.blocks.add_segment(pool, address, size, State::Free);
                allocator.reserved += size;
                driver_gave += size;
            }
            "init_block" => drop(live.insert(address, carve(&mut allocator, address, size))),
            "segment_alloc" => {
                // A real driver's addresses do not rise, and these recordings break ties by address.
                allocator.next_address = address;
                driver_gave += size;
            }
            "alloc" => {
                let block = allocator.allocate(size, Stream::Main).unwrap();
                assert_eq!(
                    (allocator.blocks[block].address, allocator.reserved()),
                    (address, driver_gave),
                    "{row:?}"
                );
                live.insert(address, block);
            }
            "free_requested" => {}
            "free_completed" => allocator.free(live.remove(&address).unwrap()),
            action => panic!("unknown action {action}"),
        }
        peak = peak.max(allocator.reserved());
    }
    peak
}

/// Takes the block at `address` out of the free one around it.
fn carve(allocator: &mut Allocator, address: u64, size: u64) -> BlockId {
    let blocks = &mut allocator.blocks;
    let around =
        |&id: &BlockId| (blocks[id].address..blocks[id].address + blocks[id].size).contains(&address);
    let mut block = Pool::ALL.into_iter().flat_map(|pool| blocks.free_from(pool, 0)).find(around).unwrap();
    blocks.take(block);
    if blocks[block].address < address {
        let front = block;
        block = blocks.split(front, address - blocks[front].address);
        blocks.put(front, State::Free);
    }
    if blocks[block].size > size {
        let rest = blocks.split(block, size);
        blocks.put(rest, State::Free);
    }
    block
}

#[test]
#[ignore = "needs third-party recordings, in the folder that MEMFIT_TRACES names"]
fn real_cards_gave_the_same_addresses_and_reserved_bytes() {
    let folder = std::path::PathBuf::from(std::env::var_os("MEMFIT_TRACES").unwrap());
    let index = rows(&folder.join("index.csv"));
    assert!(!index.is_empty());
    for trace in index {
        assert_eq!(
            replay(&folder.join(&trace["file"])).to_string(),
            trace["peak_reserved"],
            "{}",
            trace["file"]
        );
    }
}
