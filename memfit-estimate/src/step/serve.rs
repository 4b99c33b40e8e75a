//! A served model: blocks that are held throughout, and one reading of the prompts.

use super::script::{Recorder, Repeat};
use super::{Architecture, Caching, Loader, Recording, Run, parallel, types};
use crate::tensor::{Chip, DType, Device, Kind, Tensor};
use crate::{Error, Head, Job, Phase};

/// The cache is among the `held` bytes. So are the weights, unless the flag beside the `model` says to load them.
pub(crate) fn record_serving(
    held: &[(Kind, u64)],
    model: Option<(&dyn Architecture, bool)>,
    channels: Option<u64>,
    job: &Job,
    chip: Chip,
) -> Result<Recording, Error> {
    let device = Device::new(chip);
    let mut recorder = Recorder::new(&device, job);
    let _held: Vec<Tensor> = held
        .iter()
        .map(|&(kind, bytes)| Tensor::empty(&device, &[bytes], DType::U8).labelled(kind))
        .collect();
    recorder.end_phase(Phase::Prefill);
    recorder.end_stage(Repeat::EachStep(1));
    let script = match model {
        None => recorder.finish(1),
        Some((model, loads)) => {
            let (dtype, autocast) = types(job.precision);
            let mut loader = Loader::new(&device, job, dtype);
            let network = if loads {
                device.making(Kind::Weights, || model.load(&mut loader))
            } else {
                device.without_memory(|| model.load(&mut loader))
            };
            let parameters = loader.finish()?;
            let wrapper = parallel::wrap(&device, job, &parameters);
            let run = Run {
                logits_bytes: 0.into(),
                device: &device,
                network: &*network,
                wrapper,
                head: None,
                layers: parameters.layers,
                job,
                dtype,
                autocast,
                images: channels.zip(job.image),
            };
            match job.head_or_default() {
                Head::CausalLm | Head::Seq2SeqLm => run.generate(Caching::Off, recorder),
                _ => run.infer(Caching::Off, recorder),
            }
        }
    };
    if let Some(problem) = device.complaint() {
        return Err(Error::setting("image", problem));
    }
    Ok(Recording {
        script,
        params: 0,
        trainable_params: 0,
        host_bytes: None,
        logits_bytes: 0,
        attention_kernels: device.attention_kernels(),
        serving: None,
    })
}
