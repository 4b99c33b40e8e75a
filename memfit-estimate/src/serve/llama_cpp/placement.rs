//! Which device gets each layer (`load_tensors` in `llama-model.cpp`), and what each device then holds.

use std::ops::Range;

use super::Context;
use super::compute::Work;
use crate::arithmetic::sum;
use crate::nn::CacheLayer;
use crate::serve::Buffers;
use crate::weights::Place;

/// Where the layers are. The head counts as the last one.
#[derive(Clone)]
pub(super) struct Placement {
    /// How many each card has. The layers before the first card's are on the host.
    pub(super) counts: Vec<u64>,
    pub(super) n_cpu_moe: u64,
}

impl Placement {
    /// llama.cpp's own choice, for cards with the same free memory.
    pub(super) fn even(n_gpu_layers: u64, n_cpu_moe: u64, gpus: u64) -> Self {
        let before = |card: u64| (card * n_gpu_layers).div_ceil(gpus);
        Self { counts: (0..gpus).map(|card| before(card + 1) - before(card)).collect(), n_cpu_moe }
    }

    pub(super) fn n_gpu_layers(&self) -> u64 {
        self.counts.iter().sum()
    }
}

impl Context<'_> {
    /// With the head as one more.
    pub(super) fn layers(&self) -> u64 {
        self.gguf.depth.layers + self.gguf.depth.drafts + 1
    }

    /// The layers of each card.
    pub(super) fn ranges(&self, placement: &Placement) -> Vec<Range<u64>> {
        let mut next = self.layers() - placement.n_gpu_layers();
        let take = |count: &u64| {
            next += count;
            next - count..next
        };
        placement.counts.iter().map(take).collect()
    }

    /// The caches of these layers, each with its size.
    pub(super) fn caches(&self, layers: Range<u64>) -> impl Iterator<Item = (CacheLayer, u64)> {
        let all = self.gguf.footprint.iter().flat_map(|it| it.numbers.iter().zip(&it.layers));
        all.filter(move |(number, _)| layers.contains(number))
            .map(|(_, &layer)| (layer, self.cache_bytes(layer, self.cache_type())))
    }

    /// The weights that go wherever a layer goes.
    fn weights_of(&self, layer: u64, n_cpu_moe: u64) -> u64 {
        let places = &self.gguf.places;
        if layer + 1 == self.layers() {
            // A head that shares the embeddings gets a copy of them.
            let head = match places.bytes(Place::Head) {
                0 => places.bytes(Place::Embeddings),
                own => own,
            };
            return sum([head, places.bytes(Place::Output)]);
        }
        if layer >= self.gguf.depth.layers && self.is_recent {
            return 0;
        }
        let experts = if layer < n_cpu_moe { 0 } else { places.bytes(Place::Experts(layer)) };
        sum([places.bytes(Place::Layer(layer)), experts])
    }

    fn holding(&self, layers: Range<u64>, n_cpu_moe: u64) -> Buffers {
        Buffers {
            layers: layers.end - layers.start,
            weights_bytes: sum(layers.clone().map(|layer| self.weights_of(layer, n_cpu_moe))),
            cache_bytes: sum(self.caches(layers).map(|(_, bytes)| bytes)),
            compute_bytes: 0,
        }
    }

    pub(super) fn on_host(&self, placement: &Placement) -> Buffers {
        let places = &self.gguf.places;
        let layers = 0..self.layers() - placement.n_gpu_layers();
        let held = self.holding(layers, placement.n_cpu_moe);
        let experts = (0..placement.n_cpu_moe).map(|layer| places.bytes(Place::Experts(layer)));
        // On the host, a head that shares the embeddings needs no copy.
        let has_copy = placement.n_gpu_layers() == 0 && places.bytes(Place::Head) == 0;
        let embeddings = if has_copy { 0 } else { places.bytes(Place::Embeddings) };
        let weights_bytes = sum([held.weights_bytes, sum(experts), embeddings, places.bytes(Place::Lookups)]);
        Buffers { weights_bytes, ..held }
    }

    pub(super) fn on_cards(&self, placement: &Placement) -> Vec<Buffers> {
        let ranges = self.ranges(placement).into_iter().enumerate();
        ranges.map(|(card, layers)| self.on_card(card == 0, layers, placement)).collect()
    }

    fn on_card(&self, is_first: bool, layers: Range<u64>, placement: &Placement) -> Buffers {
        let mut buffers = self.holding(layers.clone(), placement.n_cpu_moe);
        let is_whole = placement.n_gpu_layers() == self.layers() && placement.n_cpu_moe == 0;
        let mut work = Work {
            layers: self.caches(layers.clone()).map(|(layer, _)| (layer, false)).collect(),
            makes_logits: layers.contains(&(self.layers() - 1)),
            is_pipelined: is_whole && self.plan.gpus > 1,
            copied_weight_bytes: 0,
        };
        // The first card also reads the prompt through all that is on the host, and has the projector.
        if is_first {
            let on_host = 0..layers.start.min(self.gguf.depth.layers);
            work.layers.extend(self.caches(on_host.clone()).map(|(layer, _)| (layer, true)));
            let experts = (0..on_host.end.max(placement.n_cpu_moe)).map(Place::Experts);
            let copied = on_host.map(Place::Layer).chain(experts);
            work.copied_weight_bytes =
                copied.map(|place| self.gguf.places.largest_tensor(place)).max().unwrap_or(0);
            if let Some(projector) = self.projector {
                buffers.weights_bytes = sum([buffers.weights_bytes, projector.bytes]);
                buffers.compute_bytes = self.projector_compute_bytes(projector);
            }
        } else if layers.is_empty() {
            return buffers;
        }
        let compute =
            self.gguf.footprint.as_ref().map_or(0, |footprint| self.compute_bytes(footprint, &work));
        Buffers { compute_bytes: sum([buffers.compute_bytes, compute]), ..buffers }
    }

    /// The counts with which no card holds more than `room`, filling each in turn. `None` if there are none.
    pub(super) fn packed(&self, even: &Placement, room: u64) -> Option<Placement> {
        let mut next = self.layers() - even.n_gpu_layers();
        let mut counts = Vec::new();
        for card in 0..self.plan.gpus {
            let fits = |count: u64| self.on_card(card == 0, next..next + count, even).bytes() <= room;
            let count = most(self.layers() - next, fits)?;
            counts.push(count);
            next += count;
        }
        (next == self.layers()).then_some(Placement { counts, n_cpu_moe: even.n_cpu_moe })
    }
}

/// The highest number up to `limit` that passes, by bisection. `None` if not even 0 does.
pub(super) fn most(limit: u64, passes: impl Fn(u64) -> bool) -> Option<u64> {
    if passes(limit) {
        return Some(limit);
    }
    let (mut good, mut bad) = (passes(0).then_some(0)?, limit);
    while bad - good > 1 {
        let middle = good + (bad - good) / 2;
        if passes(middle) { good = middle } else { bad = middle }
    }
    Some(good)
}
