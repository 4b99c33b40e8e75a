//! Searches that make use of a cache.

use memfit_search::{Entry, Inquiry, Memory, Next, Observation, Peaks, Search};

fn search() -> Search {
    Search::new().budget(Memory::Gpu, 100_000)
}

/// Searches a job that takes `bytes_each` for each sample. Returns the batches that were tried, and the inquiry.
fn inquire(search: Search, known: Option<&Entry>, bytes_each: u64) -> (Vec<u64>, Inquiry) {
    let mut inquiry = Inquiry::with_cache(search, known, "");
    let mut tried = Vec::new();
    while let Next::Try(batch) = inquiry.next().unwrap() {
        tried.push(batch);
        inquiry.record(
            batch,
            Observation::Ran { peaks: Peaks::new(Some(batch * bytes_each), None), steps: Some(3) },
        );
    }
    (tried, inquiry)
}

fn entry() -> Entry {
    inquire(search(), None, 1000).1.cache_entry().unwrap()
}

#[test]
fn the_same_search_needs_one_trial() {
    let entry = entry();
    assert_eq!((entry.batch, entry.too_large, entry.peak_bytes), (100, Some(101), Some(100_000)));
    for (search, bytes_each) in [(search(), 1000), (search().start(2), 1000), (search(), 980)] {
        let (tried, inquiry) = inquire(search, Some(&entry), bytes_each);
        assert_eq!((tried, inquiry.is_cached(), inquiry.cache_entry()), (vec![100], true, None));
    }
}

#[test]
fn a_job_that_has_grown_or_shrunk_is_searched_again() {
    for (bytes_each, batch) in [(1001, 99), (979, 102)] {
        let (tried, inquiry) = inquire(search(), Some(&entry()), bytes_each);
        assert_eq!(
            (tried[0], inquiry.is_cached(), inquiry.cache_entry().unwrap().batch),
            (100, false, batch)
        );
    }
}

#[test]
fn another_search_begins_with_the_remembered_batch_unless_it_has_a_start() {
    let other = search().multiple_of(2);
    assert_eq!(inquire(other.clone(), Some(&entry()), 1000).0, [100, 102]);
    assert_eq!(inquire(other.start(4), Some(&entry()), 1000).0[0], 4);
}

#[test]
fn a_trial_that_made_no_step_confirms_nothing() {
    let mut inquiry = Inquiry::with_cache(search(), Some(&entry()), "");
    inquiry.record(100, Observation::Ran { peaks: Peaks::new(Some(100_000), None), steps: Some(0) });
    assert!(!inquiry.is_cached() && matches!(inquiry.next().unwrap(), Next::Try(_)));
}
