//! Sums and products of sizes. They saturate, so that an absurd job ends as one request that is too large, and not
//! as a panic.

/// The most sequences, tokens, channels or layers of anything. Real sizes stay under a few million.
pub(crate) const LARGEST_SIZE: u64 = 1 << 24;

pub(crate) fn product(sizes: &[u64]) -> u64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

pub(crate) fn sum(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}
