//! What a job should ask Slurm for.

use memfit_estimate::Gpu;

use super::cluster::{Cluster, Gres};
use super::used::Used;

/// A job that passes `--mem` is killed, and the next run is never quite the last.
pub(crate) const HOST_MARGIN_PERCENT: u64 = 25;
/// The size of a node where the cluster cannot be asked.
const USUAL_GPUS_PER_NODE: u64 = 8;
/// A rehearsal cannot see the RAM that the real CUDA driver and its libraries take in each process.
const DRIVER_BYTES: u64 = 2 << 30;

pub(crate) struct Request {
    pub(crate) nodes: u64,
    /// `None` for a job that uses no GPU.
    pub(crate) gpus: Option<Gpus>,
    pub(crate) host: Host,
}

pub(crate) struct Gpus {
    pub(crate) card: String,
    pub(crate) gres: Gres,
    pub(crate) per_node: u64,
    /// How many of that type the cluster has, if it could be asked.
    pub(crate) in_cluster: Option<u64>,
}

/// What is known of a job's RAM.
#[derive(Clone, Copy)]
pub(crate) enum Host {
    /// Only that it is at least this much, if even that.
    Unknown { least_bytes: Option<u64> },
    /// For each rank.
    Rehearsed(u64),
    /// For the busiest node.
    Tracked(u64),
}

impl Request {
    /// Spreads `count` cards evenly over the fewest nodes.
    pub(crate) fn new(cluster: &Cluster, card: &Gpu, count: u64, host: Host) -> Self {
        let card = card.name.clone().unwrap_or_default();
        let (gres, supply) = cluster.gres_for(&card);
        let most = supply.map_or(USUAL_GPUS_PER_NODE, |it| it.most_per_node).min(count);
        let per_node = (1..=most).rev().find(|&each| count.is_multiple_of(each)).unwrap_or(1);
        Self {
            nodes: count / per_node,
            gpus: Some(Gpus { card, gres, per_node, in_cluster: supply.map(|it| it.total) }),
            host,
        }
    }

    /// As a tracked job was laid out.
    pub(crate) fn as_tracked(cluster: &Cluster, card: Option<&Gpu>, used: &Used) -> Self {
        let gpus = card.map(|card| {
            let card = card.name.clone().unwrap_or_default();
            let (gres, supply) = cluster.gres_for(&card);
            Gpus { card, gres, per_node: used.gpus_per_node, in_cluster: supply.map(|it| it.total) }
        });
        let host = used.host_bytes.map_or(Host::Unknown { least_bytes: None }, Host::Tracked);
        Self { nodes: used.nodes, gpus, host }
    }

    /// What each node is expected to use.
    pub(crate) fn host_bytes(&self) -> Option<u64> {
        match self.host {
            Host::Unknown { .. } => None,
            Host::Rehearsed(bytes) => {
                Some((bytes + DRIVER_BYTES) * self.gpus.as_ref().map_or(1, |it| it.per_node))
            }
            Host::Tracked(bytes) => Some(bytes),
        }
    }

    /// The value of `--mem`.
    pub(crate) fn mem_gibibytes(&self) -> Option<u64> {
        let bytes = self.host_bytes()?;
        Some(bytes.saturating_add(bytes / 100 * HOST_MARGIN_PERCENT).div_ceil(1 << 30).max(1))
    }
}
