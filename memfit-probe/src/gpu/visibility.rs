//! Which GPUs a job would see, and in which order.
//!
//! A job uses one runtime. So the numbers go to NVIDIA's cards if there are any, else to AMD's, and
//! only else to the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::device::{Driver, Gpu, Kind, Vendor};

type Variables = BTreeMap<String, String>;

/// Gives each GPU an index or a reason for having none. Returns notes for the user.
pub(super) fn number(gpus: &mut [Gpu], variables: &Variables) -> Vec<String> {
    let mut numbering = Numbering { gpus, notes: Vec::new() };
    let mut chosen: Vec<usize> =
        (0..numbering.gpus.len()).filter(|&at| numbering.gpus[at].hidden_because.is_none()).collect();
    numbering.keep(&mut chosen, "it is a software renderer", |gpu| gpu.kind != Kind::Software);
    // A card that cannot be used still decides the runtime, unless the other vendor has one that can.
    let usable = |vendor| chosen.iter().any(|&at| numbering.gpus[at].vendor == vendor);
    let present =
        |vendor| numbering.gpus.iter().any(|gpu| gpu.vendor == vendor && gpu.kind != Kind::Software);
    let uses_cuda = usable(Vendor::Nvidia) || (present(Vendor::Nvidia) && !usable(Vendor::Amd));
    let uses_hip = present(Vendor::Amd);
    chosen = if uses_cuda {
        numbering.cuda(chosen, variables)
    } else if uses_hip {
        numbering.hip(chosen, variables)
    } else {
        chosen.sort_by_key(|&at| numbering.gpus[at].kind != Kind::Discrete);
        chosen
    };
    for (index, at) in chosen.into_iter().enumerate() {
        numbering.gpus[at].index = Some(index);
        numbering.gpus[at].hidden_because = None;
    }
    numbering.notes
}

/// What a runtime makes of a device that is named a second time.
#[derive(Clone, Copy)]
enum Repeat {
    HidesAll,
    EndsList,
    IsSkipped,
}

/// Lists of GPUs are lists of indices into `gpus`.
struct Numbering<'a> {
    gpus: &'a mut [Gpu],
    notes: Vec<String>,
}

impl Numbering<'_> {
    fn cuda(&mut self, mut usable: Vec<usize>, variables: &Variables) -> Vec<usize> {
        self.keep_vendor(&mut usable, Vendor::Nvidia, Driver::Nvml, "it is not a CUDA device");
        let (slices, mut cards): (Vec<usize>, Vec<usize>) =
            usable.iter().partition(|&&at| self.gpus[at].kind == Kind::MigSlice);
        cards.sort_by_key(|&at| self.gpus[at].pci_id.clone());
        let model = |at: usize| (&self.gpus[at].name, self.gpus[at].priority);
        let models_differ = cards.iter().any(|&at| model(at) != model(cards[0]));
        if models_differ && variables.get("CUDA_DEVICE_ORDER").is_none_or(|order| order != "PCI_BUS_ID") {
            let all_have_priority = cards.iter().all(|&at| self.gpus[at].priority.is_some());
            let speed = |gpu: &Gpu| {
                let priority = if all_have_priority { gpu.priority } else { None };
                (priority, gpu.compute_capability, gpu.total.bytes())
            };
            cards.sort_by_key(|&at| Reverse(speed(&self.gpus[at])));
            let note = "The cards are different models. CUDA numbers the fastest first, so this order is a guess. Set CUDA_DEVICE_ORDER=PCI_BUS_ID to be sure of it.";
            self.notes.push(note.to_owned());
        }

        let named = self.select(cards, &slices, variables, "CUDA_VISIBLE_DEVICES", Repeat::HidesAll);
        let mut chosen = Vec::new();
        for at in named {
            let card = &self.gpus[at];
            match card.kind {
                Kind::MigParent => chosen.extend(
                    slices.iter().filter(|&&slice| self.gpus[slice].address.card == card.address.card),
                ),
                _ => chosen.push(at),
            }
        }
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.kind == Kind::MigParent) {
            gpu.hidden_because = Some("jobs see only its MIG slices".to_owned());
        }
        if chosen.iter().any(|at| slices.contains(at)) {
            self.keep(&mut chosen, "CUDA hides whole cards when MIG slices are visible", |gpu| {
                gpu.kind == Kind::MigSlice
            });
        }
        chosen
    }

    /// HIP chooses among what the ROCm runtime under it has chosen, and also obeys CUDA's variable.
    fn hip(&mut self, mut cards: Vec<usize>, variables: &Variables) -> Vec<usize> {
        self.keep_vendor(&mut cards, Vendor::Amd, Driver::Amdgpu, "it is not a HIP device");
        cards.sort_by_key(|&at| (Reverse(self.gpus[at].priority), self.gpus[at].pci_id.clone()));
        cards = self.select(cards, &[], variables, "ROCR_VISIBLE_DEVICES", Repeat::EndsList);
        let has_own = variables.contains_key("HIP_VISIBLE_DEVICES");
        let variable = if has_own { "HIP_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
        self.select(cards, &[], variables, variable, Repeat::IsSkipped)
    }

    /// Keeps a vendor's GPUs, and of those only what its own `driver` lists, if that answered.
    fn keep_vendor(&mut self, list: &mut Vec<usize>, vendor: Vendor, driver: Driver, reason: &str) {
        let answered = self.gpus.iter().any(|gpu| gpu.drivers.contains(&driver));
        self.keep(list, reason, |gpu| gpu.vendor == vendor && (!answered || gpu.drivers.contains(&driver)));
    }

    fn keep(&mut self, list: &mut Vec<usize>, reason: &str, wanted: impl Fn(&Gpu) -> bool) {
        for at in list.extract_if(.., |&mut at| !wanted(&self.gpus[at])).collect::<Vec<_>>() {
            self.gpus[at].hidden_because = Some(reason.to_owned());
        }
    }

    /// Applies a list of indices into `cards`, or of the starts of UUIDs. An entry that names nothing
    /// ends the list.
    fn select(
        &mut self,
        cards: Vec<usize>,
        slices: &[usize],
        variables: &Variables,
        variable: &str,
        repeat: Repeat,
    ) -> Vec<usize> {
        let Some(list) = variables.get(variable) else { return cards };
        let candidates = [&cards, slices].concat();
        let mut chosen = Vec::new();
        for entry in list.split(',').map(str::trim) {
            let Some(at) = self.resolve(entry, &cards, &candidates) else {
                // These two are the usual ways to ask for no GPU.
                if !["", "-1"].contains(&entry) {
                    self.notes.push(format!(
                        "{entry:?} in {variable} names no single device, so the rest of the list is ignored."
                    ));
                }
                break;
            };
            if entry.starts_with(|c: char| c.is_ascii_digit()) && entry.parse::<usize>().is_err() {
                self.notes
                    .push(format!("Of {entry:?} in {variable}, only the first number counts. Use commas."));
            }
            if chosen.contains(&at) {
                let effect = match repeat {
                    Repeat::IsSkipped => continue,
                    Repeat::EndsList => "ends the list",
                    Repeat::HidesAll => {
                        chosen.clear();
                        "hides every device"
                    }
                };
                self.notes.push(format!("{variable} names {entry:?} twice, which {effect}."));
                break;
            }
            chosen.push(at);
        }
        // A slice and its card are one device named twice.
        let parents: Vec<u32> = chosen
            .iter()
            .map(|&at| &self.gpus[at])
            .filter(|gpu| gpu.kind == Kind::MigParent)
            .map(|gpu| gpu.address.card)
            .collect();
        chosen.retain(|at| !(slices.contains(at) && parents.contains(&self.gpus[*at].address.card)));
        for at in candidates.into_iter().filter(|at| !chosen.contains(at)) {
            self.gpus[at].hidden_because = Some(format!("{variable} leaves it out"));
        }
        chosen
    }

    fn resolve(&self, entry: &str, cards: &[usize], candidates: &[usize]) -> Option<usize> {
        if entry.starts_with("GPU-") || entry.starts_with("MIG-") {
            let mut matches = candidates
                .iter()
                .filter(|&&at| self.gpus[at].uuid.as_ref().is_some_and(|uuid| uuid.starts_with(entry)));
            return match (matches.next(), matches.next()) {
                (Some(&only), None) => Some(only),
                _ => None,
            };
        }
        // CUDA reads the digits and ignores what follows them.
        let digits = entry.split(|c: char| !c.is_ascii_digit()).next()?;
        cards.get(digits.parse::<usize>().ok()?).copied()
    }
}
