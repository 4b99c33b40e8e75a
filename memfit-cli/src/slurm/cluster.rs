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
    most_per_node: u64,
    /// The built-in cards that the name may mean, smallest first. `a100` has two.
    cards: Vec<Gpu>,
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
        let table = tool::ask("sinfo", &["--noheader", "--format=%G"]).unwrap_or_default();
        let mut offers: Vec<Offer> = table.split([',', '\n']).filter_map(Offer::parse).collect();
        offers.sort_by_key(|offer| (offer.name.clone(), u64::MAX - offer.most_per_node));
        offers.dedup_by_key(|offer| offer.name.clone());
        Self { offers }
    }

    /// The cards to choose from for a job on so many: first those that one node has enough of, and the smallest first.
    /// A type of several sizes counts as its smallest. Where none is known, they are the commonly rented ones.
    pub(crate) fn cards(&self, gpus: u64) -> Vec<Gpu> {
        let with_rank = |offer: &Offer| Some((offer.most_per_node < gpus, offer.cards.first()?.clone()));
        let mut cards: Vec<(bool, Gpu)> = self.offers.iter().filter_map(with_rank).collect();
        // A job can use only one MIG slice, whose name ends as in `1g.10gb`.
        cards.retain(|(_, card)| gpus == 1 || !card.name.as_ref().is_some_and(|name| name.contains("g.")));
        cards.sort_by_key(|(needs_nodes, card)| (*needs_nodes, card.capacity_bytes));
        if cards.is_empty() { Gpu::recommended() } else { cards.into_iter().map(|(_, card)| card).collect() }
    }

    /// The type to ask for, and the most of it that one node has, if that is known.
    pub(super) fn gres_for(&self, card: &str) -> (Gres, Option<u64>) {
        // A driver's name for a card becomes memfit's.
        let card = Gpu::named(card).ok().and_then(|gpu| gpu.name).unwrap_or_else(|| card.to_owned());
        let has_it = |offer: &&Offer| offer.cards.iter().any(|own| own.name.as_ref() == Some(&card));
        let surest = self.offers.iter().filter(has_it).min_by_key(|offer| offer.cards.len());
        match surest.or_else(|| self.offers.iter().find(|offer| offer.name.is_none())) {
            Some(Offer { name: None, most_per_node, .. }) => (Gres::Untyped, Some(*most_per_node)),
            Some(Offer { name: Some(name), most_per_node, cards }) => {
                let is_sure = cards[0].name.as_ref() == Some(&card);
                let name = name.clone();
                (if is_sure { Gres::Listed(name) } else { Gres::OfAnySize(name) }, Some(*most_per_node))
            }
            None => {
                let listed = self.offers.iter().filter_map(|offer| offer.name.clone()).collect();
                (Gres::Usual { name: usual_type(&card), listed }, None)
            }
        }
    }
}

impl Offer {
    /// From `gpu:a100:4(S:0-1)` or `gpu:4`.
    fn parse(text: &str) -> Option<Self> {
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
        Some(Self { name: name.map(str::to_owned), most_per_node, cards })
    }
}

/// Without its size, as in `a100` and `rtx_4090`.
fn usual_type(card: &str) -> String {
    let is_size = |word: &str| word.strip_suffix("gb").is_some_and(|number| number.parse::<u16>().is_ok());
    card.to_lowercase().split(['-', ' ']).filter(|word| !is_size(word)).collect::<Vec<_>>().join("_")
}
