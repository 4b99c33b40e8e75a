//! Warns, while a job runs, that its memory keeps growing.

use std::time::Duration;

use memfit_track::{Memory, Results};

use super::{summary, warn};

/// Jobs grow as they warm up, so growth is not announced before this.
const WARM_UP: Duration = Duration::from_secs(300);

/// Warns once for each memory.
#[derive(Default)]
pub(crate) struct GrowthWarnings {
    announced: Vec<Memory>,
}

impl GrowthWarnings {
    pub(crate) fn update(&mut self, results: &Results) {
        if results.duration() < WARM_UP {
            return;
        }
        for memory in Memory::BOTH {
            if !self.announced.contains(&memory)
                && let Some(text) = summary::growth(results, memory)
            {
                self.announced.push(memory);
                warn(&text);
            }
        }
    }
}
