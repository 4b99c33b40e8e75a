//! Tensors with a shape, a type and a reference count, and no data.
//!
//! An operator allocates what PyTorch's CUDA kernel would, says what it saves for the backward pass,
//! and what that pass allocates. Dropping the last reference to a tensor frees its block, as in
//! Python. Every request goes into a trace, to be played on the allocator afterwards.
//!
//! Lifetimes are the whole point, and Rust's differ from Python's in two places:
//!
//! - `let x = f(&x)` keeps the old `x` until the scope ends. `x = f(&x)` frees it, as Python does.
//! - A borrowed temporary lives until its statement ends. Where the statement allocates again before
//!   that, consume the temporary with [`Tensor::then`]. `+` and `*` consume owned operands.

mod autocast;
mod autograd;
mod checkpoint;
mod chip;
mod device;
mod dtype;
mod kernel;
mod layout;
mod ops;
mod recompute;
mod storage;
mod variable;

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use crate::allocator::Stream;
use crate::arithmetic::product;
use crate::script::{Kind, Trace};
use autocast::Autocast;
use autograd::{Origin, Tape};
pub(crate) use checkpoint::checkpoint;
pub(crate) use chip::Chip;
pub(crate) use dtype::DType;
pub use kernel::AttentionKernel;
use layout::Layout;
pub(crate) use ops::{
    Bnb4Bit, Bnb4BitWeight, Int8Weight, Kernel2d, Projection, Scalar, flash_attention_2, fused_lora_mlp,
    fused_lora_projections, scaled_dot_product_attention,
};
use storage::Storage;
pub(crate) use variable::Variable;

/// A handle to the card, which writes down requests. Clones refer to the same one.
#[derive(Clone)]
pub(crate) struct Device(Rc<State>);

/// What PyTorch keeps for each thread. It holds tensors, as they hold it.
pub(crate) struct State {
    chip: Chip,
    /// Whether the memory-efficient attention of this PyTorch takes grouped queries.
    has_grouped_kernel: Cell<bool>,
    tape: Tape,
    autocast: Autocast,
    attention_kernels: RefCell<Vec<AttentionKernel>>,
    /// What new tensors are counted as.
    kind: Cell<Kind>,
    /// While set, code runs for its shapes alone, and new tensors take no memory.
    skipping: Cell<bool>,
    /// Whether modules are in `train()` mode, so that dropout is on.
    training: Cell<bool>,
    /// How many variables the loop has.
    variables: Cell<u8>,
    stream: Cell<Stream>,
    /// The first thing that was wrong with the input's shape.
    shape_error: Cell<Option<&'static str>>,
    trace: RefCell<Trace>,
    /// Whether the trace has been taken. The model's tensors outlive it.
    is_finished: Cell<bool>,
}

impl Deref for Device {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Device {
    pub(crate) fn new(chip: Chip) -> Self {
        Self(Rc::new(State {
            chip,
            has_grouped_kernel: Cell::new(true),
            tape: Tape::default(),
            autocast: Autocast::default(),
            attention_kernels: RefCell::default(),
            kind: Cell::new(Kind::Temporaries),
            skipping: Cell::new(false),
            training: Cell::new(false),
            variables: Cell::new(0),
            stream: Cell::new(Stream::Main),
            shape_error: Cell::new(None),
            trace: RefCell::new(Trace::with_room()),
            is_finished: Cell::new(false),
        }))
    }
}

/// A reference to memory on the card. Cloning it is what assigning is in Python: nothing is copied.
#[derive(Clone)]
#[must_use = "give a temporary a name, or `drop` it"]
pub(crate) struct Tensor {
    storage: Rc<Storage>,
    /// Shared, since most results are laid out as their operand is, and a small tensor is quick to move.
    layout: Rc<Layout>,
    dtype: DType,
    /// A view keeps its base alive in PyTorch, so autograd never adds into one in place.
    is_view: bool,
    /// Where this tensor's gradient goes, if it needs one.
    origin: Option<Origin>,
}

impl Tensor {
    /// A new contiguous tensor.
    pub(crate) fn empty(device: &Device, shape: &[u64], dtype: DType) -> Self {
        Self::with_layout(device, Layout::contiguous(shape), dtype)
    }

    fn with_layout(device: &Device, layout: impl Into<Rc<Layout>>, dtype: DType) -> Self {
        let layout = layout.into();
        let storage = device.allocate(layout.numel().saturating_mul(dtype.bytes()));
        Self { storage, layout, dtype, is_view: false, origin: None }
    }

    /// A new contiguous tensor of this one's type.
    pub(crate) fn new_empty(&self, shape: &[u64]) -> Self {
        Self::empty(self.device(), shape, self.dtype)
    }

    /// A new tensor of this one's type and shape, but for the size of its last dimension.
    fn with_columns(&self, columns: u64) -> Self {
        self.new_empty(self.layout.narrow(self.last_dim(), columns).shape())
    }

    /// A new tensor of this one's shape and type, with its dimensions in the same order in memory.
    pub(crate) fn empty_like(&self) -> Self {
        self.empty_like_as(self.dtype)
    }

    /// The same, of another type.
    pub(crate) fn empty_like_as(&self, dtype: DType) -> Self {
        Self::with_layout(self.device(), Layout::shared_pointwise([&self.layout]), dtype)
    }

    /// Passes this tensor to `f`, and lets go of it as soon as `f` returns.
    pub(crate) fn then(self, f: impl FnOnce(&Self) -> Self) -> Self {
        f(&self)
    }

    /// Says what this memory is in the breakdown, for the whole of its life.
    pub(crate) fn labelled(self, kind: Kind) -> Self {
        self.storage.label(kind);
        self
    }

    pub(crate) fn device(&self) -> &Device {
        self.storage.device()
    }

    /// Gives memory to a tensor that was made [without](Device::without_memory).
    pub(crate) fn materialize(&self) {
        self.storage.materialize();
    }

    /// False for one that only stands for memory elsewhere.
    pub(crate) fn takes_memory(&self) -> bool {
        self.storage.request.get().is_some()
    }

    /// Whether both are in the same memory.
    pub(crate) fn shares_storage_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.storage, &other.storage)
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn shape(&self) -> &[u64] {
        self.layout.shape()
    }

    /// The shape of a tensor whose rank the caller knows.
    pub(crate) fn dims<const RANK: usize>(&self) -> [u64; RANK] {
        debug_assert_eq!(self.shape().len(), RANK);
        std::array::from_fn(|dim| self.shape()[dim])
    }

    pub(crate) fn last_dim(&self) -> usize {
        self.shape().len() - 1
    }

    /// The size of the last dimension.
    pub(crate) fn columns(&self) -> u64 {
        self.shape()[self.last_dim()]
    }

    /// The product of all sizes but the last.
    pub(crate) fn rows(&self) -> u64 {
        product(&self.shape()[..self.last_dim()])
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.numel().saturating_mul(self.dtype.bytes())
    }

    pub(crate) fn numel(&self) -> u64 {
        self.layout.numel()
    }
}
