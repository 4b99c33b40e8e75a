//! What a loop is written with.

use std::cell::Cell;

use super::loaded::{LoadedModel, Role};
use super::optimizer::Optimizer;
use super::recorder::Recorder;
use crate::allocator::Segments;
use crate::error::Error;
use crate::job::Field;
use crate::model::Model;
use crate::plan::{Plan, Training};
use crate::recording::Recording;
use crate::script::{Kind, Phase, Repeat, Script};
use crate::tensor::{Chip, Device, Tensor, Variable};

/// One card, on which a loop runs any number of models.
///
/// A loop is written as one step. Each part of it is simulated once, and the script says how often it is played.
pub(crate) struct Runner<'a> {
    pub(crate) device: Device,
    pub(crate) plan: &'a Plan,
    recorder: Recorder,
    give_up_above: Option<u64>,
    is_evaluating: Cell<bool>,
}

impl<'a> Runner<'a> {
    /// A caller that only asks whether the job runs under some limit can `give_up_above` it. A job that has passed
    /// it is not simulated to its end, and its script then fails under that limit, as the whole one would.
    pub(crate) fn new(plan: &'a Plan, chip: Chip, give_up_above: Option<u64>) -> Self {
        let device = Device::new(chip);
        device.set_grouped_kernel(plan.has_grouped_kernel);
        Self {
            recorder: Recorder::new(&device),
            device,
            plan,
            give_up_above,
            is_evaluating: Cell::new(false),
        }
    }

    /// Puts a model on the card.
    pub(crate) fn load(&self, model: &'a Model, role: Role) -> Result<LoadedModel<'a>, Error> {
        self.once(Phase::Load, || LoadedModel::new(&self.device, model, self.plan, role))
    }

    /// An optimizer for all that the model trains.
    pub(super) fn optimizer(&self, model: &LoadedModel, training: &Training) -> Optimizer {
        let mut optimizer = Optimizer::new(training, &model.parameters);
        if optimizer.makes_state_at_once() {
            self.make_state(model, &mut optimizer);
        }
        optimizer
    }

    /// A variable of the loop, whose tensors live until the next round assigns it.
    pub(super) fn variable(&self) -> Variable {
        Variable::new(&self.device)
    }

    /// Runs `count` rounds in each step, whose gradients add up in `model`.
    pub(super) fn micro_batches(&self, model: &LoadedModel, count: u64, round: impl Fn()) {
        self.each_step(Phase::Forward, &round);
        if count > 1 {
            self.settle(model);
            // The later rounds differ from the first, since they find gradients to add to.
            self.recorder.stage(Repeat::EachStep(count - 1), Phase::Forward, &round);
        }
    }

    /// Runs `f` as a forward pass of `model`: under its autocast and its wrapper, and on the tape if it is trained.
    pub(super) fn forward<T>(&self, model: &LoadedModel, f: impl FnOnce() -> T) -> T {
        if model.role != Role::Trained || self.is_evaluating.get() {
            return self.forward_without_grad(model, f);
        }
        self.device.with_training(true, || self.device.enable_grad(|| self.wrapped(model, f)))
    }

    /// The same under `eval()` and `no_grad()`.
    pub(super) fn forward_without_grad<T>(&self, model: &LoadedModel, f: impl FnOnce() -> T) -> T {
        let output = self.wrapped(model, f);
        model.wrapper.release();
        output
    }

    /// Runs `f` with no forward pass going on the tape.
    pub(super) fn evaluating<T>(&self, f: impl FnOnce() -> T) -> T {
        self.is_evaluating.set(true);
        let output = f();
        self.is_evaluating.set(false);
        output
    }

    fn wrapped<T>(&self, model: &LoadedModel, f: impl FnOnce() -> T) -> T {
        let device = &self.device;
        model.wrapper.before_forward(0);
        let output = device.making(Kind::Activations, || device.with_autocast(model.autocast, f));
        model.wrapper.after_forward(0);
        output
    }

    /// `loss.backward()`. If a variable `holds` the loss, it also holds what the loss's graph keeps alive.
    pub(super) fn backward(&self, model: &LoadedModel, loss: Tensor, holds: Option<&Variable>) {
        if self.give_up_above.is_some_and(|limit| self.device.has_exceeded(limit)) {
            return self.device.discard_graph();
        }
        self.begin(Phase::Backward);
        model.wrapper.before_backward(0);
        let graph = loss.backward();
        match holds {
            Some(variable) => variable.extend(graph),
            None => drop(graph),
        }
        model.wrapper.after_backward(0);
    }

    /// `optimizer.step()` and `optimizer.zero_grad()`.
    pub(super) fn step(&self, model: &LoadedModel, optimizer: &mut Optimizer) {
        self.each_step(Phase::Backward, || model.wrapper.synchronize());
        if !optimizer.has_state() {
            self.make_state(model, optimizer);
        }
        self.each_step(Phase::Optimizer, || model.wrapper.step(&|weights| optimizer.update(weights)));
        self.settle(model);
    }

    /// Runs `f` in the first step alone.
    pub(super) fn once<T>(&self, phase: Phase, f: impl FnOnce() -> T) -> T {
        self.recorder.stage(Repeat::FirstStepOnly, phase, f)
    }

    /// Runs `f` once in each step.
    pub(crate) fn each_step<T>(&self, phase: Phase, f: impl FnOnce() -> T) -> T {
        self.recorder.stage(Repeat::EachStep(1), phase, f)
    }

    /// Goes on to another phase.
    pub(super) fn begin(&self, phase: Phase) {
        self.recorder.begin(phase);
    }

    /// Ends the loop, which is to be played for so many `steps`. The parameters reported are those of `model`.
    pub(crate) fn finish(&self, steps: u64, model: Option<&LoadedModel>) -> Result<Recording, Error> {
        if let Some(problem) = self.device.shape_error() {
            return Err(Error::setting(Field::Image, problem));
        }
        let segments = if self.plan.expandable_segments { Segments::Expandable } else { Segments::Fixed };
        Ok(Recording {
            lora_targets_found: model
                .map(|model| model.parameters.lora_targets_found.clone())
                .unwrap_or_default(),
            script: Script::new(self.device.finish(), self.recorder.take_stages(), steps, segments),
            params: model.map_or(0, |model| model.parameters.count()),
            trainable_params: model.map_or(0, |model| model.parameters.trainable_count()),
            host_bytes: None,
            attention_kernels: self.device.attention_kernels(),
            gaps: Vec::new(),
            notes: Vec::new(),
        })
    }

    fn make_state(&self, model: &LoadedModel, optimizer: &mut Optimizer) {
        let make = || optimizer.make_state(&model.wrapper.optimized());
        self.once(Phase::Optimizer, || self.device.making(Kind::OptimizerState, make));
    }

    /// A wrapper may rearrange itself between the first backward pass and the next forward pass.
    fn settle(&self, model: &LoadedModel) {
        if !model.is_settled.replace(true) {
            self.once(Phase::Optimizer, || model.wrapper.settle());
        }
    }
}
