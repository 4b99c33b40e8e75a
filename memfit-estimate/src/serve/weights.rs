//! The size of a served model's weights, from its files if they were read and otherwise from its config.

use crate::model::Packing;
use crate::tensor::product;
use crate::{Engine, Error, Job, Model, Precision, step};

pub(super) struct Sized {
    pub(super) params: u64,
    pub(super) on_each_card: u64,
    pub(super) on_host: Option<u64>,
    /// Of all tensors in the files, if those are what is counted.
    pub(super) in_files: Option<u64>,
}

pub(super) fn size(model: &Model, job: &Job, engine: Engine) -> Result<Sized, Error> {
    let float = float_bytes(job);
    let files = model.weights().filter(|_| job.quantize.is_none());
    let inventory = model.has_config().then(|| step::inventory(model.architecture(), job)).transpose()?;
    let whole = match (files, &inventory) {
        (Some(files), _)
            if files.precision().is_some_and(|own| own != job.precision) && model.packing().is_none() =>
        {
            files.cast_to(float)
        }
        (Some(files), _) => files.bytes(),
        (None, Some(inventory)) => {
            let packed_bytes = |matrix| match job.quantize {
                Some(_) => Packing::nf4_bytes(matrix),
                None => model.packing()?.bytes(matrix),
            };
            let packed =
                inventory.matrices.iter().filter_map(|matrix| Some((matrix.values(), packed_bytes(matrix)?)));
            let (plain, bytes) = packed.fold((inventory.count, 0u64), |(plain, all), (values, bytes)| {
                (plain.saturating_sub(values), all.saturating_add(bytes))
            });
            product(&[plain, float]).saturating_add(bytes)
        }
        (None, None) => {
            return Err(Error::setting("quantize", "needs a config of a known family; leave it out"));
        }
    };
    let on_host =
        files.and_then(|files| files.host_bytes()).filter(|&bytes| bytes > 0 && engine == Engine::LlamaCpp);
    let on_cards = whole.saturating_sub(on_host.unwrap_or(0));
    // transformers gives each card all of the embeddings.
    let footprint = model.description().footprint.as_ref().filter(|_| engine == Engine::Transformers);
    let copied = footprint.map_or(0, |it| product(&[it.vocabulary, it.hidden, float])).min(on_cards);
    Ok(Sized {
        params: inventory.map_or_else(|| model.params(), |inventory| inventory.count),
        on_each_card: (on_cards - copied).div_ceil(job.gpus) + copied,
        on_host,
        in_files: files.map(|files| files.bytes()),
    })
}

pub(super) fn float_bytes(job: &Job) -> u64 {
    if job.precision == Precision::Fp32 { 4 } else { 2 }
}
