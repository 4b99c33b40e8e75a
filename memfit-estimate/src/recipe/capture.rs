//! The requests that one run of the recipe made. The recipe's `trace.py` writes them.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::allocator::{Segments, Stream};
use crate::gap::{Gap, Part, harmless};
use crate::note::Note;
use crate::plan::Plan;
use crate::recording::Recording;
use crate::script::{Kind, Phase, Repeat, Script, Stage, Trace};

/// A request's bytes, the number of its stream, and what it is for.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Block(pub(super) u64, pub(super) u8, pub(super) Kind);

#[derive(Debug, Deserialize)]
pub(super) struct Capture {
    params: u64,
    trainable_params: u64,
    /// Each distinct request.
    blocks: Vec<Block>,
    /// From 0 up, a request like that block. -n frees the nth latest request.
    events: Vec<i32>,
    stretches: Vec<Stretch>,
    /// The places where a mask of unknown values was taken to select everything.
    selections: Vec<String>,
    /// The places where an unknown value became a size.
    sizes: Vec<String>,
    notes: Vec<String>,
}

/// The events from `start` up to the next stretch.
#[derive(Debug, Deserialize)]
struct Stretch {
    step: u64,
    phase: Phase,
    start: usize,
}

impl Capture {
    /// Whether it can be played: each event has its block, and nothing is freed twice.
    pub(super) fn is_whole(&self) -> bool {
        let mut is_live: Vec<bool> = Vec::new();
        let mut is_sound = |&event: &i32| match usize::try_from(event) {
            Ok(block) => {
                is_live.push(true);
                self.blocks.get(block).is_some_and(|&Block(bytes, ..)| bytes > 0)
            }
            Err(_) => {
                let request = is_live.len().checked_sub(event.unsigned_abs() as usize);
                request.is_some_and(|request| std::mem::take(&mut is_live[request]))
            }
        };
        self.events.iter().all(&mut is_sound)
            && self.stretches.first().is_some_and(|first| first.start == 0)
            && self.starts().is_sorted()
    }

    /// Where each stretch starts, and where the last one ends.
    fn starts(&self) -> impl Iterator<Item = usize> {
        self.stretches.iter().map(|stretch| stretch.start).chain([self.events.len()])
    }

    fn events_by_stretch(&self) -> impl Iterator<Item = &[i32]> {
        self.starts().zip(self.starts().skip(1)).map(|(start, end)| &self.events[start..end])
    }

    /// The requests of each stretch.
    pub(super) fn requests(&self) -> impl Iterator<Item = Vec<Block>> {
        let block = |&event: &i32| Some(self.blocks[usize::try_from(event).ok()?]);
        self.events_by_stretch().map(move |events| events.iter().filter_map(block).collect())
    }

    /// `resize` gives the bytes of each request, from its number and its bytes here.
    pub(super) fn recording(&self, plan: &Plan, resize: impl Fn(usize, u64) -> u64) -> Recording {
        let selections = self.selections.iter().map(|place| {
            let what = format!("the mask at {}, which is taken to select everything", harmless(place));
            Gap::less(what, Part::Activations)
        });
        let sizes = self.sizes.iter().map(|place| {
            Gap::more(format!("the size at {}, which only a real GPU computes", harmless(place)))
        });
        let notes = self.notes.iter().map(|text| Note::Text(harmless(text)));
        Recording {
            script: self.script(plan, resize),
            params: self.params,
            trainable_params: self.trainable_params,
            host_bytes: None,
            attention_kernels: Vec::new(),
            lora_targets_found: plan
                .lora
                .iter()
                .flat_map(|lora| 0..lora.targets.len())
                .collect::<BTreeSet<_>>(),
            gaps: selections.chain(sizes).collect(),
            notes: notes.collect(),
        }
    }

    /// All steps are there in full, so the script has one. The last of them is the step that an estimate draws.
    fn script(&self, plan: &Plan, resize: impl Fn(usize, u64) -> u64) -> Script {
        let mut trace = Trace::with_room();
        let mut sizes = Vec::with_capacity(self.events.len());
        let mut stages =
            [Repeat::FirstStepOnly, Repeat::EachStep(1)].map(|repeat| Stage { phases: Vec::new(), repeat });
        let last_step = self.stretches.last().map(|last| last.step);
        for (stretch, events) in self.stretches.iter().zip(self.events_by_stretch()) {
            let start = trace.close();
            for &event in events {
                if let Ok(block) = usize::try_from(event) {
                    let Block(bytes, stream, kind) = self.blocks[block];
                    let bytes = resize(sizes.len(), bytes);
                    trace.allocate(bytes, stream_of(stream), kind);
                    sizes.push(bytes);
                } else {
                    let request = sizes.len() - event.unsigned_abs() as usize;
                    trace.free(request as u32, sizes[request]);
                }
            }
            if !events.is_empty() {
                stages[usize::from(Some(stretch.step) == last_step)]
                    .phases
                    .push((stretch.phase, start..trace.close()));
            }
        }
        let segments = if plan.expandable_segments { Segments::Expandable } else { Segments::Fixed };
        Script::new(trace, stages.into(), 1, segments)
    }
}

/// Streams are numbered as they are first used. FSDP gathers before it scatters.
fn stream_of(number: u8) -> Stream {
    match number {
        0 => Stream::Main,
        1 => Stream::Gather,
        _ => Stream::Scatter,
    }
}
