//! What all the processes of a trial have told of their work.

use memfit_track::Event;

#[derive(Clone, Default)]
pub(crate) struct Work {
    /// The most optimizer steps of any. `None` if none has an optimizer.
    steps: Option<u64>,
    has_evaluated: bool,
    pub(crate) has_stepped_on_cpu: bool,
    pub(crate) has_met_oom: bool,
    /// An uncaught exception after which no process has started, made a step or ended well.
    pub(crate) last_exception: Option<String>,
}

impl Work {
    /// `None` for a job that does not train, and 0 for one that meant to and did not.
    pub(crate) fn steps(&self) -> Option<u64> {
        self.steps.filter(|&steps| steps > 0 || !self.has_evaluated)
    }

    pub(super) fn add(&mut self, event: &Event) {
        match event {
            Event::Work(work) => {
                self.steps = self.steps.max(work.steps);
                self.has_stepped_on_cpu |= work.on_cpu;
                self.has_evaluated |= work.evaluates;
                self.has_met_oom |= work.met_oom;
                self.last_exception = None;
            }
            Event::Exception(text) => self.last_exception = Some(text.clone()),
            _ => {}
        }
    }
}
