//! One forward pass without gradients.

use super::loaded::LoadedModel;
use super::runner::Runner;
use crate::model::Caching;
use crate::nn::Pass;
use crate::script::Phase;

pub(crate) fn infer(runner: &Runner, model: &LoadedModel, caching: Caching) {
    runner.each_step(Phase::Forward, || {
        let pass = Pass { cache: caching.start(), ..model.pass(&model.inputs()) };
        let _outputs = runner.forward(model, || model.network.forward(&pass));
    });
}
