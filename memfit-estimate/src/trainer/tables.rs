//! What is known of the keys that no reader asks for. The tables are in `data/keys`.
//!
//! A table has headings in brackets, each over a list of keys. `wandb_*` stands for every key that starts so. A key
//! under `harmless` does not change the card's memory. Any other heading says which way a key moves the figure if it
//! is on, and then what it can shrink or the [`Ceiling`] of what it can add.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::gap::{Ceiling, Gap, Part};

pub(super) type Table = LazyLock<BTreeMap<&'static str, &'static str>>;

pub(super) static ARGUMENTS: Table = LazyLock::new(|| parse(include_str!("../../data/keys/arguments.txt")));
pub(super) static TRL: Table = LazyLock::new(|| parse(include_str!("../../data/keys/trl.txt")));
pub(super) static AXOLOTL: Table = LazyLock::new(|| parse(include_str!("../../data/keys/axolotl.txt")));
pub(super) static LLAMA_FACTORY: Table =
    LazyLock::new(|| parse(include_str!("../../data/keys/llama-factory.txt")));
pub(super) static DEEPSPEED: Table = LazyLock::new(|| parse(include_str!("../../data/keys/deepspeed.txt")));
pub(super) static FSDP: Table = LazyLock::new(|| parse(include_str!("../../data/keys/fsdp.txt")));
pub(super) static ACCELERATE: Table = LazyLock::new(|| parse(include_str!("../../data/keys/accelerate.txt")));

pub(super) const HARMLESS: &str = "harmless";

/// Each key with its heading.
fn parse(text: &'static str) -> BTreeMap<&'static str, &'static str> {
    let mut table = BTreeMap::new();
    let mut heading = "";
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        match line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            Some(new) => heading = new,
            None => table.extend(line.split_whitespace().map(|key| (key, heading))),
        }
    }
    table
}

/// The heading of `key` in any of the `tables`. Its whole name goes before a name with a star.
pub(super) fn heading_of(key: &str, tables: &[&Table]) -> Option<&'static str> {
    let by_name = tables.iter().find_map(|table| table.get(key));
    let covers = |name: &str| name.strip_suffix('*').is_some_and(|start| key.starts_with(start));
    let by_start = || tables.iter().flat_map(|table| table.iter()).find(|(name, _)| covers(name));
    by_name.or_else(|| by_start().map(|(_, heading)| heading)).copied()
}

/// The gap that a key under this `heading` leaves. `None` if it is harmless.
pub(super) fn gap(heading: &str, what: String) -> Option<Gap> {
    Some(match heading {
        HARMLESS => return None,
        "less activations" => Gap::less(what, Part::Activations),
        "less state" => Gap::less(what, Part::TrainingState),
        "less everything" => Gap::less(what, Part::Everything),
        "more logits" => Gap::more(what).at_most(Ceiling::Logits),
        "more matrices" => Gap::more(what).at_most(Ceiling::Matrices),
        "more cache" => Gap::more(what).at_most(Ceiling::Cache { beams: 1, new_tokens: 0 }),
        "more pass" => Gap::more(what).at_most(Ceiling::Pass),
        "more copies" => Gap::more(what).at_most(Ceiling::Copies),
        "more weights" => Gap::more(what).at_most(Ceiling::Weights),
        "either pass" => Gap::either(what, Part::Activations).at_most(Ceiling::Pass),
        "either copies" => Gap::either(what, Part::Activations).at_most(Ceiling::Copies),
        "more" => Gap::more(what),
        _ => Gap::either(what, Part::Everything),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_heading_is_misspelt() {
        let unbounded = gap("either", String::new());
        for table in [&ARGUMENTS, &TRL, &AXOLOTL, &LLAMA_FACTORY, &DEEPSPEED, &FSDP, &ACCELERATE] {
            for (key, &heading) in table.iter() {
                assert_eq!(
                    gap(heading, String::new()) == unbounded,
                    heading == "either",
                    "[{heading}] {key}"
                );
            }
        }
    }
}
