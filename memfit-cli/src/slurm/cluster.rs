//! The GPUs that a cluster has, under its own names for them.

use memfit_estimate::{Error, Gpu};

use super::tool;

/// It has no offers where there is no Slurm to ask.
pub(crate) struct Cluster {
    offers: Vec<Offer>,
}

/// One type of GPU, as `sinfo` lists it.
struct Offer {
    /// `None` on nodes whose GPUs have no type.
    name: Option<String>,
    supply: Supply,
    /// The built-in cards that the name may mean, smallest first. `a100` has two.
    cards: Vec<Gpu>,
}

#[derive(Clone, Copy)]
pub(super) struct Supply {
    pub(super) most_per_node: u64,
    /// On all nodes together.
    pub(super) total: u64,
}

/// The type to write in `--gres`, and how far that can be trusted.
pub(crate) enum Gres {
    Listed(String),
    /// The cluster's name does not say which of the card's sizes it has.
    OfAnySize(String),
    /// The cluster gives its GPUs no types.
    Untyped,
    /// It is only the usual name. These are the types that the cluster lists, if it could be asked.
    Usual {
        name: String,
        listed: Vec<String>,
    },
}

impl Cluster {
    pub(crate) fn ask() -> Self {
        let table = tool::ask("sinfo", &["--noheader", "--format=%D %G"]).unwrap_or_default();
        let mut offers: Vec<Offer> = Vec::new();
        for (nodes, types) in table.lines().filter_map(|line| line.trim().split_once(' ')) {
            for new in types.split(',').filter_map(|text| Offer::parse(text, nodes.parse().ok()?)) {
                match offers.iter_mut().find(|offer| offer.name == new.name) {
                    Some(Offer { supply, .. }) => {
                        supply.most_per_node = supply.most_per_node.max(new.supply.most_per_node);
                        supply.total = supply.total.saturating_add(new.supply.total);
                    }
                    None => offers.push(new),
                }
            }
        }
        Self { offers }
    }

    /// The cards to choose from for a job on so many: first those that one node or else the cluster has enough of, and the smallest first.
    /// A type of several sizes counts as its smallest. Where none is known, they are the commonly rented ones.
    pub(crate) fn cards(&self, gpus: u64) -> Vec<Gpu> {
        let with_rank = |offer: &Offer| {
            Some((
                [offer.supply.total < gpus, offer.supply.most_per_node < gpus],
                offer.cards.first()?.clone(),
            ))
        };
        let mut cards: Vec<([bool; 2], Gpu)> = self.offers.iter().filter_map(with_rank).collect();
        // A job can use only one MIG slice, whose name ends as in `1g.10gb`.
        cards.retain(|(_, card)| gpus == 1 || !card.name.as_ref().is_some_and(|name| name.contains("g.")));
        cards.sort_by_key(|(shortages, card)| (*shortages, card.capacity_bytes));
        if cards.is_empty() { Gpu::recommended() } else { cards.into_iter().map(|(_, card)| card).collect() }
    }

    /// The type to ask for, and how many there are of it, if that is known.
    pub(super) fn gres_for(&self, card: &str) -> (Gres, Option<Supply>) {
        // A driver's name for a card becomes memfit's.
        let card = Gpu::named(card).ok().and_then(|gpu| gpu.name).unwrap_or_else(|| card.to_owned());
        let has_it = |offer: &&Offer| offer.cards.iter().any(|own| own.name.as_ref() == Some(&card));
        let surest = self.offers.iter().filter(has_it).min_by_key(|offer| offer.cards.len());
        match surest.or_else(|| self.offers.iter().find(|offer| offer.name.is_none())) {
            Some(Offer { name: None, supply, .. }) => (Gres::Untyped, Some(*supply)),
            Some(Offer { name: Some(name), supply, cards }) => {
                let is_sure = cards[0].name.as_ref() == Some(&card);
                let name = name.clone();
                (if is_sure { Gres::Listed(name) } else { Gres::OfAnySize(name) }, Some(*supply))
            }
            None => {
                let listed = self.offers.iter().filter_map(|offer| offer.name.clone()).collect();
                (Gres::Usual { name: usual_type(&card), listed }, None)
            }
        }
    }
}

impl Offer {
    /// From `gpu:a100:4(S:0-1)` or `gpu:4`, on so many nodes.
    fn parse(text: &str, nodes: u64) -> Option<Self> {
        let fields: Vec<&str> = text.trim().split('(').next()?.strip_prefix("gpu:")?.split(':').collect();
        let (count, rest) = fields.split_last()?;
        let name = rest.first().copied().filter(|&name| name != "no_consume");
        let mut cards = match name.map(Gpu::named) {
            Some(Ok(card)) => vec![card],
            Some(Err(Error::AmbiguousGpu { choices, .. })) => {
                choices.iter().flat_map(|it| Gpu::named(it)).collect()
            }
            Some(Err(_)) | None => Vec::new(),
        };
        cards.sort_by_key(|card| card.capacity_bytes);
        let most_per_node = count.parse().ok().filter(|&count| count > 0)?;
        Some(Self {
            name: name.map(str::to_owned),
            supply: Supply { most_per_node, total: nodes.saturating_mul(most_per_node) },
            cards,
        })
    }
}

/// Without its size, as in `a100` and `rtx_4090`.
fn usual_type(card: &str) -> String {
    let is_size = |word: &str| word.strip_suffix("gb").is_some_and(|number| number.parse::<u16>().is_ok());
    card.to_lowercase().split(['-', ' ']).filter(|word| !is_size(word)).collect::<Vec<_>>().join("_")
}
