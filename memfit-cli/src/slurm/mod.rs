//! Slurm: what a cluster has, what to ask it for, and what it knows of a job that has ended.

mod accounting;
mod cluster;
mod output;
mod request;
mod tool;
mod used;

pub(crate) use accounting::{EndedJob, exit_of, is_job_id};
pub(crate) use cluster::{Cluster, Gres};
pub(crate) use request::{HOST_MARGIN_PERCENT, Host, Request};
pub(crate) use used::Used;
