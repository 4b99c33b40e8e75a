//! The head of a batch script: `#SBATCH` lines, and under them comments that give their grounds.

use memfit_estimate::{Error, Gpu};
use memfit_track::printable;

use super::{WIDTH, size, wrap};
use crate::slurm::{Gres, HOST_MARGIN_PERCENT, Host, Request};

/// `grounds` are sentences about the card.
pub(crate) fn sbatch(request: &Request, grounds: &[String]) -> String {
    let mut lines = vec![format!("#SBATCH --nodes={}", request.nodes)];
    let mut comments = grounds.to_vec();
    if let Some(gpus) = &request.gpus {
        let card = &gpus.card;
        let (name, doubt) = match &gpus.gres {
            Gres::Listed(name) => (Some(name), None),
            Gres::OfAnySize(name) => (
                Some(name),
                Some(format!(
                    "The type {name} does not say its size. Add the --constraint or --partition that has {card}."
                )),
            ),
            Gres::Untyped => (
                None,
                Some(format!(
                    "This cluster's GPUs have no type. Add the --constraint or --partition that has {card}."
                )),
            ),
            Gres::Usual { name, listed } if listed.is_empty() => {
                let mut doubt = format!("Each cluster has its own name for {card}: sinfo -o %G lists them.");
                if matches!(Gpu::named(name), Err(Error::AmbiguousGpu { .. })) {
                    doubt += &format!(
                        " A type {name} may be of another size, so add the --constraint or --partition."
                    );
                }
                (Some(name), Some(doubt))
            }
            Gres::Usual { name, listed } => (
                Some(name),
                Some(format!("This cluster seems to have no {card}. Its types are {}.", listed.join(", "))),
            ),
        };
        let name = name.map(|name| format!("{}:", printable(name, 100))).unwrap_or_default();
        lines.push(format!("#SBATCH --gres=gpu:{name}{}", gpus.per_node));
        comments.extend(doubt);
        let wanted = request.nodes.saturating_mul(gpus.per_node);
        comments.extend(match gpus.in_cluster {
            Some(total) if total < wanted => {
                Some(format!("This cluster has only {total} of them, so it will refuse {wanted}."))
            }
            _ => (request.nodes > 1)
                .then(|| format!("The {wanted} cards are on several nodes, so start a launcher on each.")),
        });
    }
    lines.extend(request.mem_gibibytes().map(|amount| format!("#SBATCH --mem={amount}G")));
    comments.push(host(request));
    for comment in comments {
        let comment = printable(&comment, comment.len());
        lines.extend(wrap(comment.split(' '), " ", WIDTH - 2).iter().map(|line| format!("# {line}")));
    }
    lines.join("\n")
}

fn host(request: &Request) -> String {
    let expected = size(request.host_bytes().unwrap_or_default());
    match request.host {
        Host::Unknown { least_bytes } => {
            let least =
                least_bytes.map(|bytes| format!(", beyond {} that it keeps off the card", size(bytes)));
            format!(
                "There is no --mem, since this job's host RAM is not known{}. To get it, give --sbatch to memfit rehearse, or to memfit report after a tracked run.",
                least.unwrap_or_default()
            )
        }
        Host::Rehearsed(bytes) => format!(
            "--mem is {expected} and {HOST_MARGIN_PERCENT}% more. Each rank takes {} of RAM, and the rest is allowed for CUDA's driver.",
            size(bytes)
        ),
        Host::Tracked(_) => format!(
            "--mem is the run's peak of {expected}, with mapped files, and {HOST_MARGIN_PERCENT}% more."
        ),
    }
}
