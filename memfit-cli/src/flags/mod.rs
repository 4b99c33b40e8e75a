//! Flags that commands share, and the values that they take.

mod card;
mod job;
mod patterns;
#[cfg(target_os = "linux")]
mod protection;
mod search;
mod sleap;
pub(crate) mod units;
mod watch;

pub(crate) use card::CardFlags;
pub(crate) use job::JobFlags;
pub(crate) use patterns::PatternFlags;
#[cfg(target_os = "linux")]
pub(crate) use protection::ProtectionFlags;
pub(crate) use search::{GoalFlags, TrialFlags};
pub(crate) use sleap::SleapFlags;
pub(crate) use watch::{Threshold, WatchFlags};

/// Rewrites a library's message for the command line: the field `lora_rank`, in backticks, becomes
/// the flag --lora-rank.
pub(crate) fn in_terms_of_flags(message: &str) -> String {
    let is_field = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let mut rewritten = String::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once('`') {
        rewritten += before;
        rest = match after.split_once('`').filter(|(field, _)| is_field(field)) {
            Some((field, after)) => {
                rewritten += &format!("--{}", field.replace('_', "-"));
                after
            }
            None => {
                rewritten.push('`');
                after
            }
        };
    }
    rewritten + rest
}
