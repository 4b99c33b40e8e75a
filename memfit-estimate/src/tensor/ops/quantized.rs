//! Linear layers with quantized weights. The 4-bit one follows bitsandbytes: `functional.py`, `nn/modules.py` and
//! `backends/cuda/ops.py`.

use crate::arithmetic::{product, sum};
use crate::script::Kind;
use crate::tensor::autograd::Op;
use crate::tensor::{DType, Device, Tensor};

/// Weights that share one scale, its `absmax`.
const BLOCK: u64 = 64;
/// Scales that share one second-level scale, under double quantization.
const NESTED_BLOCK: u64 = 256;
/// Up to this many rows, a fused kernel always multiplies by the quantized weights. Above it the choice
/// depends on the card and the shape, and we count the dequantized copy.
const MOST_ROWS_FUSED: u64 = 4;

/// The settings of a `Linear4bit`. NF4 and FP4 take the same memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bnb4Bit {
    pub(crate) double_quant: bool,
    pub(crate) compute_dtype: DType,
    /// The type that the weight had before it was quantized, which the backward pass goes through.
    pub(crate) original_dtype: DType,
}

impl Bnb4Bit {
    /// The bytes of a weight's values, of their scales, and of the scales' scales.
    fn sizes(self, values: u64) -> [u64; 3] {
        let blocks = values.div_ceil(BLOCK);
        let float = DType::F32.bytes();
        if self.double_quant {
            [values.div_ceil(2), blocks, blocks.div_ceil(NESTED_BLOCK) * float]
        } else {
            [values.div_ceil(2), blocks * float, 0]
        }
    }

    /// The part of that which FSDP and ZeRO shard. Each card keeps all the scales.
    pub(crate) fn data_bytes(self, values: u64) -> u64 {
        self.sizes(values)[0]
    }

    /// The size of a weight with so many values, without its small tables.
    pub(crate) fn bytes(self, values: u64) -> u64 {
        sum(self.sizes(values))
    }
}

/// A 4-bit weight of `[out_features, in_features]`, with its `QuantState`.
pub(crate) struct Bnb4BitWeight {
    settings: Bnb4Bit,
    shape: [u64; 2],
    tensors: [Tensor; 6],
}

impl Bnb4BitWeight {
    /// `Params4bit.to("cuda")`: moves a weight to the card, and quantizes it there.
    pub(crate) fn quantize(device: &Device, shape: [u64; 2], settings: Bnb4Bit) -> Self {
        let _original = temporary(device, &shape, settings.original_dtype);
        Self::allocate(device, shape, settings, || fp32_absmax(device, shape, settings))
    }

    /// `Params4bit.from_prequantized`: moves a weight that a checkpoint holds in 4 bits.
    pub(crate) fn prequantized(device: &Device, shape: [u64; 2], settings: Bnb4Bit) -> Self {
        Self::allocate(device, shape, settings, || None)
    }

    /// This weight without its packed values, once a wrapper has made shards of them.
    pub(crate) fn sharded(mut self) -> Self {
        self.tensors[0] = self.tensors[0].new_empty(&[0]);
        self
    }

    /// `working_absmax` makes the fp32 scales that quantizing needs on the way.
    fn allocate(
        device: &Device,
        shape: [u64; 2],
        settings: Bnb4Bit,
        working_absmax: impl Fn() -> Option<Tensor>,
    ) -> Self {
        let bytes = |count| Tensor::empty(device, &[count], DType::U8);
        let floats = |count| Tensor::empty(device, &[count], DType::F32);
        let nested_floats = |count| floats(if settings.double_quant { count } else { 0 });
        let [data_bytes, absmax_bytes, nested_absmax_bytes] = settings.sizes(product(&shape));

        let _absmax = working_absmax();
        let data = bytes(data_bytes);
        let code = floats(16);
        let offset = nested_floats(1);
        let _centred_absmax = working_absmax();
        let nested_absmax = bytes(nested_absmax_bytes);
        let absmax = bytes(absmax_bytes);
        let nested_code = nested_floats(256);
        Self { settings, shape, tensors: [data, code, offset, nested_absmax, absmax, nested_code] }
    }

    /// `Linear4bit.forward`. Nothing is saved: the backward pass dequantizes the weight again.
    pub(crate) fn linear(&self, input: &Tensor, bias: Option<&Tensor>) -> Tensor {
        let Self { settings, shape, .. } = *self;
        let device = input.device();
        let x = input.to(settings.compute_dtype);
        let output = device.no_grad(|| {
            if x.rows() <= MOST_ROWS_FUSED && x.columns().is_multiple_of(BLOCK) {
                return x.with_columns(shape[0]);
            }
            let _centred_absmax = fp32_absmax(device, shape, settings);
            let _absmax = fp32_absmax(device, shape, settings);
            x.linear(&temporary(device, &shape, settings.compute_dtype), bias)
        });
        let backward = move |grad: &Tensor, _: &[Tensor]| {
            let absmax = fp32_absmax(grad.device(), shape, settings);
            let mut weight = temporary(grad.device(), &shape, settings.original_dtype);
            drop(absmax);
            weight = weight.to(grad.dtype);
            // `matmul` hides from autograd that its result is a view.
            [Some(Tensor { is_view: false, ..grad.matmul_2d(&weight, None) })]
        };
        Op::new([&x]).finish(output, backward).to(input.dtype)
    }
}

impl Tensor {
    /// The least that any linear layer with a frozen weight needs: its output, and its input's gradient.
    pub(crate) fn fused_linear(&self, out_features: u64) -> Self {
        let input = self.autocast_down();
        let in_features = input.columns();
        Op::new([&input])
            .finish(input.with_columns(out_features), move |grad, _| [Some(grad.with_columns(in_features))])
    }
}

/// The scales in fp32, if they are not stored that way.
fn fp32_absmax(device: &Device, shape: [u64; 2], settings: Bnb4Bit) -> Option<Tensor> {
    settings.double_quant.then(|| temporary(device, &[product(&shape).div_ceil(BLOCK)], DType::F32))
}

fn temporary(device: &Device, shape: &[u64], dtype: DType) -> Tensor {
    Tensor::empty(device, shape, dtype).labelled(Kind::Temporaries)
}
