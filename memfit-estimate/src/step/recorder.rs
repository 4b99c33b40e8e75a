//! Cuts a device's trace into stages and phases as it is being written.

use std::cell::RefCell;
use std::ops::Range;

use crate::script::{Phase, Repeat, Stage};
use crate::tensor::Device;

pub(super) struct Recorder {
    device: Device,
    stages: RefCell<Vec<Stage>>,
    /// Those of the stage that is being written. The last one is still growing.
    phases: RefCell<Vec<(Phase, Range<usize>)>>,
}

impl Recorder {
    pub(super) fn new(device: &Device) -> Self {
        Self { device: device.clone(), stages: RefCell::default(), phases: RefCell::default() }
    }

    /// Records `f` as a stage that starts in this `phase`. Stages do not nest, and nothing is allocated between them.
    pub(super) fn stage<T>(&self, repeat: Repeat, phase: Phase, f: impl FnOnce() -> T) -> T {
        self.begin(phase);
        let result = f();
        self.end_phase();
        self.stages.borrow_mut().push(Stage { phases: self.phases.take(), repeat });
        result
    }

    /// Goes on to another phase of the stage, unless it is in that phase already.
    pub(super) fn begin(&self, phase: Phase) {
        if self.phases.borrow().last().is_some_and(|(current, _)| *current == phase) {
            return;
        }
        self.end_phase();
        let position = self.device.position();
        self.phases.borrow_mut().push((phase, position..position));
    }

    pub(super) fn take_stages(&self) -> Vec<Stage> {
        self.stages.take()
    }

    fn end_phase(&self) {
        if let Some((_, events)) = self.phases.borrow_mut().last_mut() {
            events.end = self.device.position();
        }
    }
}
