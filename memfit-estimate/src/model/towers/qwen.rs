//! The towers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen 3.5, after `Qwen3VLVisionModel` and its like. The patches of
//! all images form one row, and four of them are merged into each token.

use std::rc::Rc;

use super::segments::{Segments, attend_within};
use crate::arithmetic::product;
use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, Heads, LayerNorm, Mlp, RmsNorm, RmsNormKind, RopeTables, Scores,
};
use crate::model::config::Config;
use crate::model::decoder::{GatedMlp, ImageFeatures, LoadedTower, Tower};
use crate::model::processor::{Processor, small_product};
use crate::nn::{Encoder, Linear, Module, Pass, Scope};
use crate::tensor::{DType, Kernel2d, Tensor};

/// The default of transformers' processor.
const MIN_PIXELS: u64 = 56 * 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::model) enum QwenGeneration {
    V2,
    /// RMSNorm, a gated MLP, and attention within windows in most layers.
    V2_5,
    /// Learned positions, and more mergers that feed the decoder's first layers.
    V3,
    /// The same without those mergers.
    V3_5,
}

#[derive(Clone, Debug)]
pub(in crate::model) struct QwenTower {
    generation: QwenGeneration,
    depth: usize,
    hidden_size: u64,
    intermediate_size: u64,
    out_hidden_size: u64,
    heads: Heads,
    activation: Activation,
    patch_size: u64,
    frames: u64,
    merge_size: u64,
    num_position_embeddings: Option<u64>,
    /// The side of a window in tokens, and the layers that attend to whole images instead.
    windows: Option<(u64, Vec<usize>)>,
    deepstack: Vec<usize>,
}

impl QwenTower {
    pub(in crate::model) fn read(
        config: &Config,
        generation: QwenGeneration,
        text_size: u64,
    ) -> Result<(Self, Option<Processor>), Error> {
        let (width, depth, patch_size, activation) = match generation {
            QwenGeneration::V2 => (("embed_dim", 1280), 32, 14, "quick_gelu"),
            QwenGeneration::V2_5 => (("hidden_size", 3584), 32, 14, "silu"),
            QwenGeneration::V3 | QwenGeneration::V3_5 => (("hidden_size", 1152), 27, 16, "gelu_pytorch_tanh"),
        };
        let [hidden_size, patch_size, frames] =
            config.sizes_or([width, ("patch_size", patch_size), ("temporal_patch_size", 2)])?;
        let merge_size = config.optional_size("spatial_merge_size")?.unwrap_or(2);
        let num_heads = config.optional_size("num_heads")?.unwrap_or(16);
        let token_side = small_product("patch_size", &[patch_size, merge_size])?;
        small_product("temporal_patch_size", &[frames])?;
        let layers_or = |field, usual: &[usize]| match config.get(field) {
            Some(_) => config.indices(field),
            None => Ok(usual.to_vec()),
        };
        let (intermediate_size, out_field) = match generation {
            QwenGeneration::V2 => (config.size_or("mlp_ratio", 4)? * hidden_size, "hidden_size"),
            QwenGeneration::V2_5 => (config.size_or("intermediate_size", 3420)?, "out_hidden_size"),
            QwenGeneration::V3 | QwenGeneration::V3_5 => {
                (config.size_or("intermediate_size", 4304)?, "out_hidden_size")
            }
        };
        let tower = Self {
            generation,
            depth: config.layers_or("depth", depth)?,
            hidden_size,
            intermediate_size,
            out_hidden_size: config.size_or(out_field, 3584)?,
            heads: Heads::dividing(hidden_size, num_heads, "num_heads")?,
            activation: Activation::read(config, "hidden_act", activation)?,
            patch_size,
            frames,
            merge_size,
            num_position_embeddings: match generation >= QwenGeneration::V3 {
                true => Some(config.size_or("num_position_embeddings", 2304)?),
                false => None,
            },
            windows: match generation {
                QwenGeneration::V2_5 => Some((
                    (config.size_or("window_size", 112)? / token_side).max(1),
                    layers_or("fullatt_block_indexes", &[7, 15, 23, 31])?,
                )),
                _ => None,
            },
            deepstack: match generation {
                QwenGeneration::V3 => layers_or("deepstack_visual_indexes", &[8, 16, 24])?,
                _ => Vec::new(),
            },
        };
        Config::check_depth("deepstack_visual_indexes", tower.deepstack.len() + 1)?;
        // transformers loads a tower that does not match its decoder, and fails only on an image.
        let can_run = tower.out_hidden_size == text_size && tower.heads.head_dim.is_multiple_of(4);
        let processor =
            Processor::Nearest { token_side, frames, min_pixels: MIN_PIXELS, max_pixels: u64::MAX };
        Ok((tower, can_run.then_some(processor)))
    }

    fn merged_size(&self) -> u64 {
        product(&[self.merge_size, self.merge_size, self.hidden_size])
    }

    fn norm(&self, scope: &Scope, size: u64) -> Module {
        if self.generation == QwenGeneration::V2_5 {
            let norm = RmsNorm::load(scope, size, RmsNormKind::CastThenScale);
            return Box::new(move |x| norm.forward(x));
        }
        let norm = LayerNorm::load(scope, size);
        Box::new(move |x| norm.forward(x))
    }

    fn mlp(&self, scope: &Scope) -> Module {
        let Self { hidden_size, intermediate_size, activation, .. } = *self;
        let [fc1, fc2] = match self.generation {
            QwenGeneration::V2_5 => {
                return GatedMlp { bias: true, ..GatedMlp::of(hidden_size, intermediate_size, activation) }
                    .load_at(scope);
            }
            QwenGeneration::V2 => ["fc1", "fc2"],
            QwenGeneration::V3 | QwenGeneration::V3_5 => ["linear_fc1", "linear_fc2"],
        };
        let fc1 = scope.linear(fc1, hidden_size, intermediate_size, true);
        let mlp = Mlp { fc1, activation, fc2: scope.linear(fc2, intermediate_size, hidden_size, true) };
        Box::new(move |x| mlp.forward(x))
    }

    /// Its norm is over `norm_size` numbers: one patch, or a whole token.
    fn merger(&self, scope: &Scope, norm_size: u64) -> Module {
        let merged_size = self.merged_size();
        let [norm, fc1, fc2] = match self.generation {
            QwenGeneration::V2 | QwenGeneration::V2_5 => ["ln_q", "mlp.0", "mlp.2"],
            QwenGeneration::V3 | QwenGeneration::V3_5 => ["norm", "linear_fc1", "linear_fc2"],
        };
        let norm = self.norm(&scope.at(norm), norm_size);
        let fc1 = scope.linear(fc1, merged_size, merged_size, true);
        let fc2 = scope.linear(fc2, merged_size, self.out_hidden_size, true);
        let mlp = Mlp { fc1, activation: Activation::SavingInput, fc2 };
        Box::new(move |x| {
            let in_rows = |x: &Tensor, width: u64| x.reshape(&[x.numel() / width, width]);
            mlp.forward(&in_rows(&norm(&in_rows(x, norm_size)), merged_size))
        })
    }

    /// What one layer attends within, for `images` of so many tokens in each direction.
    fn segments(&self, layer: usize, images: u64, grid: [u64; 2]) -> Vec<Segments> {
        let side = match &self.windows {
            Some((side, full_layers)) if !full_layers.contains(&layer) => *side,
            _ => u64::MAX,
        };
        // Along each axis there are whole windows, and one shorter one at the edge.
        let [rows, columns] = grid.map(|tokens| [(tokens / side, side), (1, tokens % side)]);
        let pairs = rows.into_iter().flat_map(|row| columns.map(|column| (row, column)));
        let segments = pairs.map(|((down, height), (across, width))| Segments {
            count: product(&[images, down, across]),
            length: product(&[height, width, self.merge_size, self.merge_size]),
        });
        segments.filter(|segments| segments.count > 0 && segments.length > 0).collect()
    }
}

impl Tower for QwenTower {
    fn encoder(&self) -> Option<Encoder> {
        let Self { hidden_size, intermediate_size, patch_size, generation, .. } = *self;
        Some(Encoder {
            hidden_size,
            intermediate_size,
            is_gated: generation == QwenGeneration::V2_5,
            patch_size,
        })
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn load(&self, model: &Scope) -> LoadedTower {
        let Self { hidden_size, patch_size, .. } = *self;
        let visual = model.at("visual");
        let proj = visual.at("patch_embed.proj");
        let deepstack_merger =
            |index| self.merger(&visual.at("deepstack_merger_list").at(index), self.merged_size());
        let loaded = Loaded {
            spec: self.clone(),
            patch_weight: proj.parameter("weight", &[hidden_size, 3, self.frames, patch_size, patch_size]),
            patch_bias: self.num_position_embeddings.map(|_| proj.parameter("bias", &[hidden_size])),
            pos_embed: self
                .num_position_embeddings
                .map(|count| visual.embedding("pos_embed", count, hidden_size)),
            blocks: visual.layers("blocks", self.depth, |scope, _| Block::load(scope, self)),
            merger: self.merger(&visual.at("merger"), hidden_size),
            deepstack_mergers: (0..self.deepstack.len()).map(deepstack_merger).collect(),
        };
        Box::new(move |pass| Some(loaded.forward(pass)))
    }
}

struct Loaded {
    spec: QwenTower,
    patch_weight: Tensor,
    patch_bias: Option<Tensor>,
    pos_embed: Option<Tensor>,
    blocks: Vec<Rc<Block>>,
    merger: Module,
    deepstack_mergers: Vec<Module>,
}

impl Loaded {
    fn forward(&self, pass: &Pass) -> ImageFeatures {
        let QwenTower { hidden_size, patch_size, merge_size, heads, .. } = self.spec;
        let pixel_values = pass.inputs.pixel_values.to(self.patch_weight.dtype());
        let [images, channels, height, width] = pixel_values.dims();
        let patches = product(&[images, height / patch_size, width / patch_size]);
        let kernel = Kernel2d { size: patch_size, stride: patch_size, padding: 0 };
        let weight = self.patch_weight.reshape(&[hidden_size, channels, patch_size, patch_size]);
        let mut h =
            pixel_values.conv2d(&weight, self.patch_bias.as_ref(), kernel).reshape(&[patches, hidden_size]);

        let integers = |shape: &[u64]| Tensor::empty(h.device(), shape, DType::I64);
        let window_index = integers(&[patches]);
        let pos_embeds = self.pos_embed.as_ref().map(|table| {
            // Each patch takes its position from the four nearest of a fixed grid.
            let corners = integers(&[patches, 4]);
            let weights = Tensor::empty(h.device(), &[patches, 4, 1], DType::F32);
            (table.embedding(&corners) * weights).then(|weighted| weighted.sum(1))
        });
        if let Some(pos_embeds) = &pos_embeds {
            h = &h + pos_embeds.to(h.dtype());
        }
        if self.spec.windows.is_some() {
            h = pass.input_embeddings(h).then(|h| h.index_rows(&window_index));
        }

        let rope = RopeTables::axial(&h, [1, patches], heads.head_dim, DType::F32);
        let grid = [height, width].map(|side| side / patch_size / merge_size);
        let mut deepstack = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            let segments = self.spec.segments(index, images, grid);
            let context = Context::of_tower(pass, None).with_rope(Some(&rope));
            h = pass.layer(block, &h, move |block, x| block.forward(x, &segments, &context));
            let merger = self.spec.deepstack.iter().position(|&layer| layer == index);
            deepstack.extend(merger.map(|merger| (self.deepstack_mergers[merger])(&h)));
        }
        let mut merged = (self.merger)(&h);
        if self.spec.windows.is_some() {
            merged = merged.index_rows(&window_index.slice(0, merged.rows()));
        }
        ImageFeatures { deepstack, ..ImageFeatures::new(merged, h) }
    }
}

struct Block {
    heads: Heads,
    norm1: Module,
    norm2: Module,
    qkv: Linear,
    attend: Attend,
    mlp: Module,
}

impl Block {
    fn load(scope: &Scope, tower: &QwenTower) -> Self {
        let hidden_size = tower.hidden_size;
        Self {
            heads: tower.heads,
            norm1: tower.norm(&scope.at("norm1"), hidden_size),
            norm2: tower.norm(&scope.at("norm2"), hidden_size),
            qkv: scope.linear("attn.qkv", hidden_size, 3 * hidden_size, true),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: 0.0,
                cache: None,
                o_proj: scope.linear("attn.proj", hidden_size, hidden_size, true),
            },
            mlp: tower.mlp(&scope.at("mlp")),
        }
    }

    fn forward(&self, x: &Tensor, segments: &[Segments], context: &Context) -> Tensor {
        let h = x + (self.norm1)(x).then(|normed| self.attention(normed, segments, context));
        &h + (self.norm2)(&h).then(|normed| (self.mlp)(normed))
    }

    fn attention(&self, x: &Tensor, segments: &[Segments], context: &Context) -> Tensor {
        let [patches, hidden_size] = x.dims();
        let projected = self.qkv.forward(x).reshape(&[1, patches, 3 * hidden_size]);
        let [query, key, value] = projected.chunk().map(|part| self.heads.split(&part));
        // `apply_rotary_pos_emb_vision`
        let [query, key] = {
            let widened = [&query, &key].map(|x| x.to(DType::F32));
            let rotated = widened.each_ref().map(|x| context.rotate(x.clone()));
            rotated.map(|x| x.to(value.dtype()))
        };
        let qkv = [query, key, value];
        let (output, _parts) = attend_within(&self.attend, &qkv, segments, context);
        self.attend.o_proj.forward(&output.reshape(x.shape()))
    }
}
