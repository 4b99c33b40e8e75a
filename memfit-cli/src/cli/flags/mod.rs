//! Flags that commands share, and the values that they take.

mod card;
pub(crate) mod engines;
mod job;
mod patterns;
#[cfg(target_os = "linux")]
mod protection;
#[cfg(target_os = "linux")]
mod ranks;
#[cfg(target_os = "linux")]
mod search;
pub(crate) mod trainers;
pub(crate) mod units;
#[cfg(target_os = "linux")]
mod watch;

pub(crate) use card::CardFlags;
pub(crate) use job::JobFlags;
pub(crate) use patterns::PatternFlags;
#[cfg(target_os = "linux")]
pub(crate) use protection::ProtectionFlags;
#[cfg(target_os = "linux")]
pub(crate) use ranks::RankFlags;
#[cfg(target_os = "linux")]
pub(crate) use search::{GoalFlags, TrialFlags};
#[cfg(target_os = "linux")]
pub(crate) use watch::WatchFlags;
