//! Plain columns.

use unicode_width::UnicodeWidthStr;

use super::{BOLD, paint};

#[derive(Clone, Copy)]
pub(crate) enum Align {
    Left,
    Right,
}

/// A header and rows, with each column as wide as its widest cell.
pub(crate) fn table<const N: usize>(columns: [(&str, Align); N], rows: &[[String; N]]) -> String {
    let header = columns.map(|(title, _)| title.to_owned());
    // A CJK character or an emoji takes two cells of a terminal, and an accent none.
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, (_, align)), width)| {
            let padding = " ".repeat(width - cell.width());
            match align {
                Align::Left => format!("{cell}{padding}"),
                Align::Right => format!("{padding}{cell}"),
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    std::iter::once(paint(BOLD, line(&header))).chain(rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}
