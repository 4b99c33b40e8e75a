//! Layer 2: runs a model as training, inference and generation do.
//!
//! What is the same for every family is written here once: the loop, the loss, autocast,
//! checkpointing, adapters, quantization, optimizers and the cache. A model is anything that
//! implements [`Architecture`].

mod cache;
mod generate;
mod linear;
mod loader;
mod optimizer;
mod parallel;
mod pass;
mod script;
mod serve;
mod stack;
mod task;
mod train;

pub(crate) use cache::{Caching, LayerCache};
pub(crate) use generate::MOST_DECODE_STEPS;
pub(crate) use linear::Linear;
pub(crate) use loader::{EXPERTS_DOWN, EXPERTS_UP, HEAD, Loader, Matrix, Parameters, TOWER};
pub(crate) use pass::Pass;
pub(crate) use script::{Script, Usage};
pub(crate) use serve::record_serving;
pub(crate) use stack::Stack;

use crate::tensor::{Chip, DType, Device, Kind, Tensor};
use crate::{AttentionKernel, Error, Job, Mode, Parallel, Phase, Precision, Serving};
use script::{Recorder, Repeat};

/// A model's description, from which its weights can be made.
pub(crate) trait Architecture: std::fmt::Debug + Send + Sync {
    /// Makes the weights, in the order in which `model.cuda()` would move them.
    fn load(&self, loader: &mut Loader) -> Box<dyn Network>;
}

/// A model with its weights on the card.
pub(crate) trait Network {
    /// The output of each head.
    fn forward(&self, pass: &Pass) -> Vec<Tensor>;

    fn as_transformer(&self) -> Option<&dyn Transformer> {
        None
    }
}

/// A network whose head can be run on some of the tokens alone.
pub(crate) trait Transformer {
    /// The encoder, if there is one before the decoder.
    fn encode(&self, _pass: &Pass) -> Option<Tensor> {
        None
    }

    /// The forward pass up to the head.
    fn hidden_states(&self, pass: &Pass) -> Tensor;

    /// The head.
    fn logits(&self, hidden_states: &Tensor) -> Tensor;
}

impl<T: Transformer> Network for T {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        pass.source.replace(self.encode(pass));
        let hidden_states = self.hidden_states(pass);
        pass.keep(&hidden_states);
        vec![self.logits(&hidden_states)]
    }

    fn as_transformer(&self) -> Option<&dyn Transformer> {
        Some(self)
    }
}

/// A job that has been acted out.
pub(crate) struct Recording {
    pub(crate) script: Script,
    pub(crate) params: u64,
    pub(crate) trainable_params: u64,
    /// What an offloaded optimizer takes on the host, for all cards together.
    pub(crate) host_bytes: Option<u64>,
    /// The logits that training returns for a batch, if it has some for each token.
    pub(crate) logits_bytes: u64,
    pub(crate) serving: Option<Serving>,
    pub(crate) attention_kernels: Vec<AttentionKernel>,
}

/// Acts out a job whose defaults are filled in.
pub(crate) fn record(
    model: &dyn Architecture,
    caching: Caching,
    channels: Option<u64>,
    job: &Job,
    chip: Chip,
) -> Result<Recording, Error> {
    let device = Device::new(chip);
    let (weights, autocast) = types(job.precision);
    // FSDP and DeepSpeed cast the weights themselves, and run no autocast.
    let casts = job.parallel.is_some_and(|parallel| parallel != Parallel::Ddp);
    let (weights, autocast) = if casts { (autocast.unwrap_or(weights), None) } else { (weights, autocast) };
    let mut loader = Loader::new(&device, job, weights);
    let network = device.making(Kind::Weights, || model.load(&mut loader));
    let parameters = loader.finish()?;
    let wrapper = parallel::wrap(&device, job, &parameters);
    let mut recorder = Recorder::new(&device, job);
    recorder.end_phase(Phase::Load);
    recorder.end_stage(Repeat::FirstStepOnly);

    let head = parameters.head.clone();
    let run = Run {
        device: &device,
        network: &*network,
        wrapper,
        head,
        layers: parameters.layers,
        job,
        dtype: weights,
        autocast,
        images: channels.zip(job.image),
        logits_bytes: 0.into(),
    };
    let script = match job.mode {
        Mode::Train => run.train(recorder),
        Mode::Infer => run.infer(caching, recorder),
        Mode::Generate | Mode::Serve => run.generate(caching, recorder),
    };
    if let Some(problem) = device.complaint() {
        return Err(Error::setting("image", problem));
    }
    Ok(Recording {
        script,
        params: parameters.count,
        trainable_params: parameters.trainable().map(|it| it.whole.numel()).fold(0, u64::saturating_add),
        host_bytes: run.host_bytes(),
        logits_bytes: run.logits_bytes.get(),
        serving: None,
        attention_kernels: device.attention_kernels(),
    })
}

/// The weights' type, and autocast's.
fn types(precision: Precision) -> (DType, Option<DType>) {
    match precision {
        Precision::Fp32 => (DType::F32, None),
        Precision::Bf16 => (DType::Bf16, None),
        Precision::Fp16 => (DType::F16, None),
        Precision::AmpBf16 => (DType::F32, Some(DType::Bf16)),
        Precision::AmpFp16 => (DType::F32, Some(DType::F16)),
    }
}

/// The model's parameters, with no pass.
pub(crate) fn inventory(model: &dyn Architecture, job: &Job) -> Result<Parameters, Error> {
    let device = Device::new(Chip::A100);
    let mut loader = Loader::new(&device, job, DType::F32);
    model.load(&mut loader);
    loader.finish()
}

/// What every mode works with.
struct Run<'a> {
    device: &'a Device,
    network: &'a dyn Network,
    wrapper: std::rc::Rc<dyn parallel::Wrapper>,
    /// The weight that makes logits over the vocabulary.
    head: Option<Tensor>,
    layers: usize,
    job: &'a Job,
    /// The weights' type.
    dtype: DType,
    autocast: Option<DType>,
    /// Their channels and size, if the model reads images.
    images: Option<(u64, [u64; 2])>,
    logits_bytes: std::cell::Cell<u64>,
}

impl Run<'_> {
    /// Runs `f` as a forward pass, under the job's autocast.
    fn forward<T>(&self, f: impl FnOnce() -> T) -> T {
        self.device.making(Kind::Activations, || self.device.with_autocast(self.autocast, f))
    }

    fn infer(&self, caching: Caching, mut recorder: Recorder) -> Script {
        let pass = Pass { cache: caching.start(), ..self.pass(&self.inputs()) };
        self.forward(|| self.network.forward(&pass));
        recorder.end_phase(Phase::Forward);
        recorder.end_stage(Repeat::EachStep(1));
        recorder.finish(1)
    }
}
