//! The backward pass: which tensors stay alive for it, and when each gradient is made and freed.
//!
//! Operators go on a tape as they run. PyTorch's engine takes the latest ready node first, which is
//! the tape read backwards. After `torch/csrc/autograd/`: `engine.cpp`, `input_buffer.cpp` and
//! `functions/accumulate_grad.h`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;

use super::device::scoped;
use super::layout::Layout;
use super::recompute::{Saved, Saving};
use super::{DType, Device, Tensor};
use crate::script::Kind;

/// Where a tensor's gradient goes.
#[derive(Clone)]
pub(super) enum Origin {
    /// To `.grad`.
    Leaf(Rc<Leaf>),
    /// To the node that made the tensor, which finds it in this slot.
    Slot(u32),
}

/// The gradient of a tensor that no operator made.
#[derive(Default)]
pub(super) struct Leaf {
    /// How many operators on the tape have yet to send their share.
    awaited: Cell<usize>,
    /// The sum of the shares so far.
    partial: RefCell<Option<Tensor>>,
    grad: RefCell<Option<Tensor>>,
    /// The place in the trace at which that was last whole.
    time: Cell<usize>,
}

/// An operator's input that needs a gradient, and the form that the gradient must have.
struct Edge {
    origin: Origin,
    layout: Rc<Layout>,
    dtype: DType,
}

/// From the outputs' gradients and the saved tensors, makes one gradient for each input. Those of inputs that need
/// none are ignored.
type Backward = Box<dyn FnOnce(&[Tensor], &[Tensor], &mut Vec<Option<Tensor>>)>;

/// An operator on the tape. There are thousands, so their edges and saved tensors lie in lists of the tape's.
struct Node {
    /// Its first entry in each of those lists.
    first_edge: u32,
    first_saved: u32,
    /// The first slot of its outputs.
    first_slot: u32,
    /// What the node's gradients count as.
    kind: Kind,
    backward: Backward,
}

/// The operators that have run, in order.
#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// One for each input of each node.
    edges: Vec<Option<Edge>>,
    saved: Vec<Saved>,
    /// The gradient of each output of each node, once there is one.
    slots: Vec<Option<Tensor>>,
}

#[derive(Default)]
pub(super) struct Tape {
    pub(super) enabled: Cell<bool>,
    pub(super) saving: RefCell<Saving>,
    graph: RefCell<Graph>,
    /// Leaves made during a pass, which live as long as the graph.
    pub(super) leaves: RefCell<Vec<Tensor>>,
}

/// An operator that is running. It does nothing unless an input needs a gradient.
pub(super) struct Op<'a, const N: usize> {
    inputs: [Option<&'a Tensor>; N],
    saved: SmallVec<[Saved; 2]>,
}

impl<'a, const N: usize> Op<'a, N> {
    pub(super) fn new(inputs: [&'a Tensor; N]) -> Self {
        Self::with_optional(inputs.map(Some))
    }

    pub(super) fn with_optional(inputs: [Option<&'a Tensor>; N]) -> Self {
        Self { inputs: inputs.map(|input| input.filter(|input| input.needs_grad())), saved: SmallVec::new() }
    }

    /// Which inputs need a gradient.
    pub(super) fn needs(&self) -> [bool; N] {
        self.inputs.map(|input| input.is_some())
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.inputs.iter().any(Option::is_some)
    }

    /// Keeps `tensor` for the backward pass. Save inputs before the kernel allocates, and outputs
    /// after: checkpointing stops its second run at the last save.
    pub(super) fn save(&mut self, tensor: &Tensor) {
        if self.is_recorded() {
            self.saved.extend(tensor.device().tape.saving.borrow().save(tensor));
        }
    }

    /// Puts the operator on the tape. `backward` gets the output's gradient and the saved tensors.
    /// What it returns is summed over broadcast dimensions and cast to the input's type.
    pub(super) fn finish(
        self,
        output: Tensor,
        backward: impl FnOnce(&Tensor, &[Tensor]) -> [Option<Tensor>; N] + 'static,
    ) -> Tensor {
        let [output] = self.finish_many([output], |grads, saved| backward(&grads[0], saved));
        output
    }

    /// The same for several outputs, all of which must get a gradient.
    pub(super) fn finish_many<M: AsMut<[Tensor]>>(
        self,
        mut outputs: M,
        backward: impl FnOnce(&[Tensor], &[Tensor]) -> [Option<Tensor>; N] + 'static,
    ) -> M {
        let Some(device) = self.inputs.iter().flatten().next().map(|input| input.device()) else {
            return outputs;
        };
        let tape = &device.tape;
        let graph = &mut *tape.graph.borrow_mut();
        let first_slot = graph.slots.len() as u32;
        for (slot, output) in (first_slot..).zip(outputs.as_mut()) {
            output.origin = Some(Origin::Slot(slot));
        }
        // A checkpoint's second run only makes the saved tensors again.
        if tape.saving.borrow().is_second_run() {
            return outputs;
        }
        graph.nodes.push(Node {
            first_edge: graph.edges.len() as u32,
            first_saved: graph.saved.len() as u32,
            first_slot,
            kind: if device.kind.get() == Kind::Logits { Kind::Logits } else { Kind::Temporaries },
            backward: Box::new(|grads, saved, results| results.extend(backward(grads, saved))),
        });
        graph.edges.extend(self.inputs.map(|input| input.and_then(Edge::to)));
        graph.saved.extend(self.saved);
        graph.slots.resize(graph.slots.len() + outputs.as_mut().len(), None);
        outputs
    }
}

impl Edge {
    fn to(input: &Tensor) -> Option<Self> {
        let origin = input.origin.clone()?;
        if let Origin::Leaf(leaf) = &origin {
            leaf.awaited.update(|count| count + 1);
        }
        Some(Self { origin, layout: input.layout.clone(), dtype: input.dtype })
    }

    /// Gives `grad` the input's shape and type.
    fn conform(&self, grad: &mut Tensor) {
        if grad.shape() != self.layout.shape() {
            *grad = grad.sum_to(self.layout.shape());
        }
        if grad.dtype != self.dtype {
            *grad = grad.to(self.dtype);
        }
    }

    fn send(&self, grad: Tensor, slots: &mut [Option<Tensor>]) {
        match &self.origin {
            Origin::Slot(slot) => add_share(&mut slots[*slot as usize], grad),
            Origin::Leaf(leaf) => leaf.receive(grad, &self.layout),
        }
    }
}

/// Adds one more gradient to those of the same tensor: in place, if nothing else can see the sum.
fn add_share(sum: &mut Option<Tensor>, share: Tensor) {
    match sum {
        None => *sum = Some(share),
        Some(old) if !old.is_view && Rc::strong_count(&old.storage) == 1 && old.layout.is_dense() => {}
        Some(old) => *old = &*old + share,
    }
}

impl Leaf {
    fn receive(&self, share: Tensor, layout: &Layout) {
        let device = share.device().clone();
        device.making(Kind::Gradients, || {
            add_share(&mut self.partial.borrow_mut(), share.labelled(Kind::Gradients));
            self.awaited.update(|count| count - 1);
            if self.awaited.get() == 0
                && let Some(sum) = self.partial.take()
            {
                self.time.set(device.position());
                // An earlier micro-batch's gradient takes the sum in place. Otherwise the sum becomes
                // the gradient, by way of a copy if it is laid out unlike the leaf.
                self.grad.borrow_mut().get_or_insert_with(|| {
                    if sum.layout.same_order_as(layout) { sum } else { sum.new_empty(layout.shape()) }
                });
            }
        });
    }
}

impl Graph {
    /// Runs each node from the last to the first, and lets go of it.
    fn run(mut self, device: &Device) {
        let mut grads = Vec::new();
        let mut unpacked = Vec::new();
        let mut results = Vec::new();
        while let Some(node) = self.nodes.pop() {
            grads.extend(self.slots.drain(node.first_slot as usize..).flatten());
            let edges = self.edges.drain(node.first_edge as usize..);
            let saved = self.saved.drain(node.first_saved as usize..);
            if grads.is_empty() {
                continue;
            }
            unpacked.extend(saved.as_slice().iter().filter_map(|saved| saved.unpack(device)));
            device.making(node.kind, || {
                (node.backward)(&grads, &unpacked, &mut results);
                unpacked.clear();
                for (edge, result) in edges.as_slice().iter().zip(&mut results) {
                    match (edge, &mut *result) {
                        (Some(edge), Some(grad)) => edge.conform(grad),
                        (None, _) | (_, None) => *result = None,
                    }
                }
                grads.clear();
                drop(saved);
                for (edge, result) in edges.as_slice().iter().zip(results.drain(..)) {
                    if let (Some(edge), Some(grad)) = (edge, result) {
                        edge.send(grad, &mut self.slots);
                    }
                }
            });
        }
    }
}

impl Device {
    /// Runs `f` with its operators going on the tape.
    pub(crate) fn enable_grad<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&self.tape.enabled, true, f)
    }

    pub(crate) fn is_grad_enabled(&self) -> bool {
        self.tape.enabled.get()
    }

    /// Runs `f` off the tape, as the inside of a fused operator.
    pub(crate) fn no_grad<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&self.tape.enabled, false, f)
    }

    /// Empties the tape with no backward pass.
    pub(crate) fn discard_graph(&self) {
        self.tape.graph.take();
        self.tape.leaves.take();
    }
}

impl Tensor {
    /// Makes this a weight that gets a gradient.
    pub(crate) fn trainable(mut self) -> Self {
        self.origin = Some(Origin::Leaf(Rc::default()));
        self
    }

    /// `requires_grad_()` on an activation. It and its gradient then live as long as the graph.
    pub(crate) fn requiring_grad(self) -> Self {
        if self.origin.is_some() {
            return self;
        }
        let leaf = self.trainable();
        leaf.device().tape.leaves.borrow_mut().push(leaf.clone());
        leaf
    }

    pub(crate) fn needs_grad(&self) -> bool {
        self.origin.is_some() && self.device().tape.enabled.get()
    }

    /// This weight's gradient. One that the loss does not depend on has none.
    pub(crate) fn grad(&self) -> Option<Self> {
        if let Some(Origin::Leaf(leaf)) = &self.origin { leaf.grad.borrow().clone() } else { None }
    }

    /// When this weight's gradient was ready, in a measure that only orders.
    pub(crate) fn gradient_time(&self) -> usize {
        if let Some(Origin::Leaf(leaf)) = &self.origin { leaf.time.get() } else { 0 }
    }

    /// This tensor, with a call of `hook` when its gradient is whole.
    pub(crate) fn on_backward(&self, hook: impl FnOnce() + 'static) -> Self {
        Op::new([self]).finish(self.clone(), |grad, _| {
            hook();
            [Some(grad.clone())]
        })
    }

    /// Frees this weight's gradient.
    pub(crate) fn zero_grad(&self) {
        if let Some(Origin::Leaf(leaf)) = &self.origin {
            leaf.grad.take();
        }
    }

    /// The same memory, with no gradient.
    pub(crate) fn detach(&self) -> Self {
        Self { origin: None, ..self.clone() }
    }

    /// A tensor of this one's shape, type and place in the graph, in memory of its own.
    pub(super) fn moved(&self) -> Self {
        Self { origin: self.origin.clone(), ..self.empty_like() }
    }

    /// Runs the backward pass from this tensor, whose gradient is `seed`, and empties the tape.
    pub(super) fn backward_from(&self, seed: &Self) {
        let device = self.device();
        let mut graph = device.tape.graph.take();
        if let Some(Origin::Slot(slot)) = self.origin {
            graph.slots[slot as usize] = Some(seed.clone());
        }
        graph.run(device);
    }

    /// Runs the backward pass from this loss, and empties the tape. Returns what still lives as long as the loss
    /// does: the activations that were made leaves, and their gradients.
    pub(crate) fn backward(self) -> Vec<Self> {
        self.backward_from(&self.empty_like());
        self.device()
            .tape
            .leaves
            .take()
            .into_iter()
            .flat_map(|leaf| leaf.grad().into_iter().chain([leaf]))
            .collect()
    }
}
