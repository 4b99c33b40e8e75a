//! What all the processes of a trial have told of their work.

use memfit_track::Event;

#[derive(Clone, Default)]
pub(crate) struct Work {
    /// The most optimizer steps of any. `None` if none has an optimizer.
    pub(crate) steps: Option<u64>,
    pub(crate) has_stepped_on_cpu: bool,
    pub(crate) has_met_oom: bool,
    /// An uncaught exception after which no process has started or made a step.
    pub(crate) last_exception: Option<String>,
}

impl Work {
    pub(super) fn add(&mut self, event: &Event) {
        match event {
            Event::Work(work) => {
                self.steps = self.steps.max(work.steps);
                self.has_stepped_on_cpu |= work.on_cpu;
                self.has_met_oom |= work.met_oom;
                self.last_exception = None;
            }
            Event::Exception(text) => self.last_exception = Some(text.clone()),
            _ => {}
        }
    }
}
