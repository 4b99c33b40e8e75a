//! A model as llama.cpp sees it: read from a GGUF, or worked out from a config.

mod converted;
mod mix;
mod projector;
pub(super) mod stated;

pub(crate) use self::projector::Projector;
use super::Model;
use crate::nn::Footprint;
use crate::plan::Plan;
use crate::weights::Places;

/// All that llama.cpp's memory follows from.
pub(crate) struct Gguf {
    pub(crate) params: u64,
    pub(crate) places: Places,
    pub(crate) depth: Depth,
    /// With the windows that llama.cpp keeps. `None` if the cache is not known.
    pub(crate) footprint: Option<Footprint>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Depth {
    pub(crate) layers: u64,
    /// The layers after those, which predict further tokens. They count as layers, but are loaded only on request.
    pub(crate) drafts: u64,
}

impl Model {
    /// Its own GGUF, or the one that its checkpoint would become.
    pub(crate) fn gguf(&self, plan: &Plan) -> Gguf {
        let Some(header) = self.weights().and_then(|weights| weights.gguf_header()) else {
            return converted::convert(self, plan);
        };
        let places = header.places.clone();
        Gguf { params: self.params(), places, depth: self.stated_depth, footprint: self.footprint().cloned() }
    }
}
