//! The rule of thumb that sleap-nn publishes. It is here for comparison: it knows nothing of ConvNeXt or Swin,
//! and is off by a quarter on a typical UNet.

use serde::Serialize;

use super::{DEFAULT_BATCH, DEFAULT_KEYPOINTS, Training};
use crate::error::Error;

const FLOAT: f64 = 4.0;
const MB: f64 = 1e6;
/// The share of the image cache that sleap-nn counts again for each worker. Only on Linux are workers forked, so
/// that they share most of its pages.
const CACHE_PER_WORKER: f64 = if cfg!(target_os = "linux") { 0.25 } else { 1.0 };

/// How large a card the formula asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Under 4,000 MB.
    Green,
    /// Under 8,000 MB.
    Yellow,
    /// More.
    Red,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The formula's result, under sleap-nn's own names. A MB is 10⁶ bytes. It displays as a summary.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Formula {
    /// The parameters in fp32.
    pub model_weights_mb: f64,
    /// One batch of padded images.
    pub batch_images_mb: f64,
    /// Two feature maps for each level of a UNet.
    pub activations_mb: f64,
    /// Taken to be as large as the activations.
    pub gradients_mb: f64,
    /// One batch of confidence maps.
    pub confmaps_mb: f64,
    /// The five above.
    pub total_gpu_mb: f64,
    /// All labelled frames in RAM, the workers' copies of them, and a fifth more. `None` if their number is unknown.
    pub cache_memory_mb: Option<f64>,
    /// The total as a traffic light.
    pub gpu_status: Status,
    /// The same in words.
    pub gpu_message: &'static str,
    /// Whether the cache takes under 80% of the available RAM. `None` if either is unknown.
    pub cpu_fits_in_memory: Option<bool>,
    /// The same in words.
    pub cpu_message: &'static str,
    /// Counted for a UNet, and a round number for the other backbones.
    pub params_count: u64,
}

impl Formula {
    /// The total in sleap-nn's "GB", which are its MB ÷ 1024.
    pub fn total_gpu_gb(&self) -> f64 {
        self.total_gpu_mb / 1024.0
    }

    /// The cache in the same unit.
    pub fn cache_memory_gb(&self) -> Option<f64> {
        self.cache_memory_mb.map(|mb| mb / 1024.0)
    }
}

impl std::fmt::Display for Formula {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "GPU: {:.1} GB, {}. {}", self.total_gpu_gb(), self.gpu_status, self.gpu_message)?;
        let parts = [
            ("weights", self.model_weights_mb),
            ("images", self.batch_images_mb),
            ("activations", self.activations_mb),
            ("gradients", self.gradients_mb),
            ("confidence maps", self.confmaps_mb),
        ];
        parts.into_iter().try_for_each(|(name, mb)| writeln!(f, "  {name:<16}{mb:>9.0} MB"))?;
        let size = self.cache_memory_gb().map(|gb| format!("{gb:.1} GB. ")).unwrap_or_default();
        write!(f, "Image cache: {size}{}", self.cpu_message)
    }
}

impl Training {
    /// What sleap-nn's formula says. Where nothing is set, it takes 32 filters, a rate of 1.5 and a maximum
    /// stride of 16, whatever the backbone.
    ///
    /// # Errors
    /// If the image's size is unknown, or a setting is out of range.
    pub fn formula(&self, available_ram_bytes: Option<u64>) -> Result<Formula, Error> {
        self.check()?;
        let filters = self.filters.unwrap_or(32) as f64;
        let rate = self.filters_rate.unwrap_or(1.5);
        let max_stride = self.max_stride.unwrap_or(16);
        let output_stride = self.output_stride.unwrap_or(1);
        let batch = self.batch.unwrap_or(DEFAULT_BATCH) as f64;
        let channels = self.resolved().channels.unwrap_or(1) as f64;
        let keypoints = self.keypoints.unwrap_or(DEFAULT_KEYPOINTS) as f64;
        let frame = self.frame()?;
        let [height, width] = self.network_input(frame, max_stride)?;
        let pixels = |stride: u64| (height / stride * (width / stride)) as f64;
        let depth = max_stride.ilog2();
        let widths: Vec<f64> = std::iter::successors(Some(filters), |width| Some((width * rate).trunc()))
            .take(depth as usize + 1)
            .collect();

        let params = match self.backbone.split_once('_') {
            Some(("convnext" | "swint", "small")) => 50e6,
            Some(("convnext", "base")) => 89e6,
            Some(("convnext" | "swint", _)) => 28e6,
            _ => {
                let block = |inputs: f64, outputs: f64| 9.0 * (inputs + outputs) * outputs + 2.0 * outputs;
                let mut last = channels;
                let mut params: f64 =
                    widths.iter().map(|&width| block(std::mem::replace(&mut last, width), width)).sum();
                for level in (output_stride.ilog2()..depth).rev() {
                    let skip = (filters * rate.powf(level.into())).trunc();
                    let next = (last / rate).trunc();
                    params += block(std::mem::replace(&mut last, next) + skip, next);
                }
                params + (last + 1.0) * keypoints
            }
        };
        let features: f64 = widths.iter().zip(0..).map(|(width, level)| width * pixels(1 << level)).sum();
        let weights = params * FLOAT;
        let images = batch * pixels(1) * channels * FLOAT;
        let activations = 2.0 * batch * features * FLOAT;
        let confmaps = batch * pixels(output_stride) * keypoints * FLOAT;
        let total = (weights + images + 2.0 * activations + confmaps) / MB;
        let (gpu_status, gpu_message) = match total {
            ..4000.0 => (Status::Green, "An 8 GB card will do."),
            ..8000.0 => (Status::Yellow, "It may take a 12 GB card."),
            _ => (Status::Red, "It takes a card of 16 GB or more, or a smaller batch or scale."),
        };

        let copies = 1.0 + CACHE_PER_WORKER * self.options.workers as f64;
        let cache =
            self.frames.map(|frames| (frame[0] * frame[1]) as f64 * channels * frames as f64 * copies * 1.2);
        let cpu_fits_in_memory = cache.zip(available_ram_bytes).map(|(cache, ram)| cache < 0.8 * ram as f64);
        Ok(Formula {
            model_weights_mb: weights / MB,
            batch_images_mb: images / MB,
            activations_mb: activations / MB,
            gradients_mb: activations / MB,
            confmaps_mb: confmaps / MB,
            total_gpu_mb: total,
            cache_memory_mb: cache.map(|bytes| bytes / MB),
            gpu_status,
            gpu_message,
            cpu_fits_in_memory,
            cpu_message: match (cpu_fits_in_memory, cache) {
                (Some(true), _) => "It fits in the available RAM.",
                (Some(false), _) => {
                    "It does not fit in RAM; set data_pipeline_fw: torch_dataset_cache_img_disk."
                }
                (None, Some(_)) => "The available RAM is unknown.",
                (None, None) => "The number of labelled frames is unknown.",
            },
            params_count: params as u64,
        })
    }
}
