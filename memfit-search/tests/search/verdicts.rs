//! What single trials say about their batch.

use memfit_search::{Diagnoser, Doubt, Exit, Inquiry, Memory, Observation, Peaks, Search, Symptoms, Verdict};

fn inquiry() -> Inquiry {
    Inquiry::new(Search::new().budget(Memory::Gpu, 100))
}

fn failure(message: &str) -> Symptoms {
    let mut symptoms = Symptoms::default();
    symptoms.failure = Some(Diagnoser::new().text(message, Exit::new(Some(1), None)));
    symptoms
}

#[test]
fn a_trial_that_ended_well_is_judged_by_its_peak_and_its_doubt() {
    for (peak, doubt, verdict) in [
        (100, None, Verdict::Fits),
        (101, None, Verdict::OverBudget),
        (100, Some(Doubt::CaughtOom), Verdict::Doubtful),
        (100, Some(Doubt::HiddenCrash), Verdict::Failed),
        (0, Some(Doubt::OnCpu), Verdict::Failed),
    ] {
        let mut symptoms = Symptoms::default();
        symptoms.peaks = Peaks::new(Some(peak), None);
        symptoms.doubt = doubt;
        assert_eq!(inquiry().judge(&symptoms), verdict, "{symptoms:?}");
    }
}

#[test]
fn only_a_failure_that_the_batch_may_explain_lets_the_search_go_on() {
    let mut inquiry = inquiry();
    assert_eq!(inquiry.judge(&failure("RuntimeError: CUDA out of memory.")), Verdict::Oom);
    assert_eq!(inquiry.judge(&failure("KeyError: label")), Verdict::Failed);

    let mut hang = failure("");
    hang.timed_out = true;
    assert_eq!(inquiry.judge(&hang), Verdict::Failed);
    inquiry.record(8, Observation::Ran { peaks: Peaks::default(), steps: None });
    assert_eq!(inquiry.judge(&hang), Verdict::Doubtful);
}
