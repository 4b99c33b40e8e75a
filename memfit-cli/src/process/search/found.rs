//! What a search comes to.

use memfit_search::{Answer, LimitedBy, Verdict};
use serde::Serialize;

use super::budgets::Budgets;
use super::tried::Tried;
use crate::process::protection::{Protection, Sandbox};

/// This is also the JSON of `memfit search`.
#[derive(Serialize)]
pub(crate) struct Found {
    schema: u32,
    pub(crate) batch: Option<u64>,
    pub(crate) accumulate: Option<u64>,
    /// Whether the batch was remembered, and only tried once more.
    pub(crate) cached: bool,
    /// If false, the search ended without an answer, and the batch is only the best so far.
    pub(crate) complete: bool,
    limited_by: Option<LimitedBy>,
    pub(crate) gpu_budget_bytes: Option<u64>,
    host_budget_bytes: Option<u64>,
    protection: Protection,
    pub(crate) trials: Vec<Tried>,
    /// `None` if a trial or a signal stopped the search.
    #[serde(skip)]
    pub(crate) answer: Option<Answer>,
    #[serde(skip)]
    pub(crate) interrupted_by: Option<i32>,
    #[serde(skip)]
    pub(crate) is_rehearsed: bool,
    /// What was kept of the trials' files.
    #[serde(skip)]
    pub(crate) file_notes: Vec<String>,
}

impl Found {
    /// The GPU's and the host's.
    pub(crate) fn budgets(&self) -> [Option<u64>; 2] {
        [self.gpu_budget_bytes, self.host_budget_bytes]
    }

    pub(super) fn new(
        answer: Option<Answer>,
        mut trials: Vec<Tried>,
        budgets: &Budgets,
        sandbox: &Sandbox,
    ) -> Self {
        for tried in &mut trials {
            tried.put_in_doubt(answer.and_then(|answer| answer.doubt(tried.batch)));
        }
        let fitting = trials.iter().filter(|tried| tried.outcome == Verdict::Fits);
        let best_so_far = fitting.map(|tried| tried.batch).max();
        Self {
            schema: 1,
            batch: answer.map_or(best_so_far, Answer::batch),
            accumulate: None,
            cached: false,
            complete: answer.is_some_and(Answer::is_conclusive),
            limited_by: answer.and_then(Answer::limited_by),
            gpu_budget_bytes: budgets.gpu,
            host_budget_bytes: budgets.host,
            protection: sandbox.protection,
            trials,
            answer,
            interrupted_by: None,
            is_rehearsed: false,
            file_notes: sandbox.notes(),
        }
    }
}
