//! The weights of Gemma 4's encoder for sound: `Gemma4AudioModel`. A job has no sound, so it is never run.

use std::rc::Rc;

use crate::error::Error;
use crate::model::config::Config;
use crate::nn::{Linear, Scope};

#[derive(Clone, Copy, Debug)]
pub(super) struct Gemma4Audio {
    pub(super) depth: usize,
    hidden_size: u64,
    head_dim: u64,
    conv_kernel_size: u64,
    channels: [u64; 2],
    pub(super) output_size: u64,
}

impl Gemma4Audio {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        let [hidden_size, heads, conv_kernel_size, output_size] = config.sizes_or([
            ("hidden_size", 1024),
            ("num_attention_heads", 8),
            ("conv_kernel_size", 5),
            ("output_proj_dims", 1536),
        ])?;
        const CHANNELS: &str = "subsampling_conv_channels";
        let channels = config.get(CHANNELS).map(|_| config.sizes(CHANNELS)).transpose()?;
        Ok(Self {
            depth: config.layers_or("num_hidden_layers", 12)?,
            hidden_size,
            head_dim: hidden_size / heads,
            conv_kernel_size,
            channels: channels.and_then(|channels| channels.try_into().ok()).unwrap_or([128, 32]),
            output_size,
        })
    }

    /// The scope keeps all but quantized layers alive, so only the linear layers are returned.
    pub(super) fn load(&self, tower: &Scope) -> Vec<Rc<Vec<Linear>>> {
        let [first, second] = self.channels;
        let subsample = tower.at("subsample_conv_projection");
        for (layer, inputs, outputs) in [("layer0", 1, first), ("layer1", first, second)] {
            let _conv = subsample.at(layer).parameter("conv.weight", &[outputs, inputs, 3, 3]);
            let _norm = subsample.at(layer).parameter("norm.weight", &[outputs]);
        }
        let mut linears =
            vec![subsample.linear("input_proj_linear", first / 4 * second, self.hidden_size, false)];
        let layers = tower.layers("layers", self.depth, |scope, _| self.load_layer(scope));
        linears.push(tower.linear("output_proj", self.hidden_size, self.output_size, true));
        layers.into_iter().chain([Rc::new(linears)]).collect()
    }

    fn load_layer(&self, layer: &Scope) -> Vec<Linear> {
        let size = self.hidden_size;
        let clippable = |name: &str, inputs, outputs| layer.at(name).linear("linear", inputs, outputs, false);
        let norm = |name: &str| drop(layer.at(name).parameter("weight", &[size]));
        let mut linears = Vec::new();
        for block in ["feed_forward1", "feed_forward2"] {
            linears.push(clippable(&format!("{block}.ffw_layer_1"), size, 4 * size));
            linears.push(clippable(&format!("{block}.ffw_layer_2"), 4 * size, size));
            norm(&format!("{block}.pre_layer_norm"));
            norm(&format!("{block}.post_layer_norm"));
        }
        linears.extend(
            ["q_proj", "k_proj", "v_proj", "post"]
                .map(|name| clippable(&format!("self_attn.{name}"), size, size)),
        );
        linears.push(layer.linear("self_attn.relative_k_proj", size, size, false));
        let _scale = layer.parameter("self_attn.per_dim_scale", &[self.head_dim]);
        linears.push(clippable("lconv1d.linear_start", size, 2 * size));
        linears.push(clippable("lconv1d.linear_end", size, size));
        let _conv = layer.parameter("lconv1d.depthwise_conv1d.weight", &[size, 1, self.conv_kernel_size]);
        let norms =
            ["lconv1d.pre_layer_norm", "lconv1d.conv_norm", "norm_pre_attn", "norm_post_attn", "norm_out"];
        norms.into_iter().for_each(norm);
        linears
    }
}
