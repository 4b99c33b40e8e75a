//! The cases that a rehearsal's `replay.py` must answer alike.

use serde::Deserialize;

use super::Requests;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Allocate(u64),
    Free(usize),
}

#[derive(Deserialize)]
struct Case {
    events: Vec<Call>,
    capacity_bytes: u64,
    headroom_percent: u64,
    verdict: String,
    required_bytes: u64,
}

#[test]
fn the_verdict_and_the_need_are_those_of_a_rehearsal() {
    for line in include_str!("../../tests/estimate/data/needs.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let mut requests = Requests::default();
        let mut live = Vec::new();
        for call in case.events {
            match call {
                Call::Allocate(bytes) => live.push(Some(requests.allocate(bytes))),
                Call::Free(number) => requests.free(live[number].take().unwrap()),
            }
        }
        let script = requests.into_script();

        let usable = case.capacity_bytes - case.capacity_bytes * case.headroom_percent / 100;
        let verdict = match script.peak_reserved(Some(case.capacity_bytes)) {
            Ok(peak) if script.leaves_headroom(peak, Some(usable)) => "fits",
            Ok(_) => "tight",
            Err(_) => "does_not_fit",
        };
        assert_eq!(verdict, case.verdict, "{line}");
        assert_eq!(script.need(Some(case.capacity_bytes), Some(usable)), Ok(case.required_bytes), "{line}");
    }
}
