//! The regular expressions with which configs name modules and parameters.

use regex::bytes::{Regex, RegexBuilder};

/// This keeps a config from taking minutes or gigabytes. Real expressions are short.
const LARGEST_BYTES: usize = 1 << 17;

/// `None` if it cannot be compiled, as one that looks ahead cannot.
pub(crate) fn compile(expression: &str) -> Option<Regex> {
    RegexBuilder::new(expression).unicode(false).size_limit(LARGEST_BYTES).build().ok()
}

/// Whether a name is meant as an expression. A dot alone is only a part of a path.
pub(crate) fn is_expression(name: &str) -> bool {
    name.contains(['*', '+', '?', '\\', '(', '[', '|', '^', '$'])
}
