//! The runner with a loop that no job has: two models, and a tensor that outlives a step.

use super::loaded::Role;
use super::runner::Runner;
use super::train::STEPS;
use crate::choice::Optimizer;
use crate::gpu::Gpu;
use crate::job::Job;
use crate::model::Model;
use crate::resolve::resolve;
use crate::script::Breakdown;
use crate::tensor::Chip;

/// Trains a student towards a teacher's logits.
fn distill(keeps_teacher_logits: bool) -> Breakdown {
    let model = Model::builtin("gpt2").unwrap();
    let plan = resolve(&Job::train().batch(8).seq(1024).optimizer(Optimizer::Sgd), &model, &Gpu::unlimited())
        .unwrap()
        .plan;
    let runner = Runner::new(&plan, Chip::A100, None);
    let student = runner.load(&model, Role::Trained).unwrap();
    let teacher = runner.load(&model, Role::Frozen).unwrap();
    let mut optimizer = runner.optimizer(&student, plan.training().unwrap());
    let teacher_logits = runner.variable();

    runner.micro_batches(&student, 1, || {
        let inputs = student.inputs();
        let wanted = runner.forward(&teacher, || teacher.network.forward(&teacher.pass(&inputs)));
        let logits = runner.forward(&student, || student.network.forward(&student.pass(&inputs)));
        let loss = runner.forward(&student, || logits[0].mse_loss(&wanted[0]));
        assert!(teacher.parameters.trainable().next().is_none());
        runner.backward(&student, loss, None);
        if keeps_teacher_logits {
            teacher_logits.assign(wanted);
        }
    });
    runner.step(&student, &mut optimizer);
    runner.finish(STEPS, Some(&student)).unwrap().script.play(None).unwrap().breakdown
}

#[test]
fn a_loop_holds_each_of_its_models_and_what_its_last_round_left() {
    let weights = Model::builtin("gpt2").unwrap().params() * 4;
    let logits = 8 * 1024 * 50_257 * 4;
    let [plain, keeping] = [false, true].map(distill);
    assert_eq!(plain.weights_bytes / weights, 2);
    assert_eq!((keeping.logits_bytes - plain.logits_bytes) / logits, 1);
}
