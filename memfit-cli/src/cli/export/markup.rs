//! What HTML and SVG share.

/// The rules for all that is inside an element of the class `memfit`.
pub(super) const STYLE: &str = include_str!("parts.css");

/// A job's text as text, in an element or an attribute.
pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}
