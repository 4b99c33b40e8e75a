//! Paragraphs that hang from labels such as "Cause" and "Try".

use super::{BAD, DIM, WARNING, labelled};

pub(super) fn paragraphs(items: Vec<(&str, String)>) -> Vec<String> {
    let mut lines = Vec::new();
    for (label, text) in items {
        let style = match label {
            "Cause" | "Error" => BAD,
            "Growth" | "Alert" => WARNING,
            _ => DIM,
        };
        for (place, line) in text.lines().enumerate() {
            lines.extend(labelled(if place == 0 { label } else { "" }, style, line.split(' '), " "));
        }
    }
    lines
}
