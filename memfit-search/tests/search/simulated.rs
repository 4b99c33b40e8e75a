//! The largest size of a simulated job.

use std::cell::RefCell;
use std::collections::BTreeSet;

use memfit_search::SimulatedSearch;

/// A job of 1000 bytes and 100 for each sample, which fails above `budget` and at each of the `unlucky` batches.
fn largest(budget: u64, unlucky: &[u64]) -> u64 {
    let asked = RefCell::new(BTreeSet::new());
    let mut search = SimulatedSearch::new(|batch| {
        assert!(asked.borrow_mut().insert(batch), "batch {batch} was simulated twice");
        let peak = 1000 + 100 * batch;
        Ok::<_, ()>((peak <= budget && !unlucky.contains(&batch), peak))
    });
    let [first, again] = [(); 2].map(|()| search.largest(1 << 24, budget, |&result| result).ok().unwrap());
    assert_eq!(first, again);
    first
}

#[test]
fn the_answer_lies_below_every_failure_near_it() {
    assert_eq!(largest(7000, &[]), 60);
    assert_eq!(largest(7000, &[41]), 40);
    // The second failure is only near the answer once the first has lowered it.
    assert_eq!(largest(7000, &[30, 41]), 29);
    assert_eq!(largest(1099, &[]), 0);
}
