//! `cargo xtask accuracy --measure`: measures reference rows again.

use anyhow::{Result, ensure};

use super::file;
use super::pytorch::PyTorch;
use super::row::Row;
use crate::workspace::Workspace;

/// Measures each row whose line or file name has each of `filters` in it, and writes its figures back.
pub(crate) fn matching(workspace: &Workspace, filters: &[String]) -> Result<()> {
    let pytorch = PyTorch::prepare(workspace)?;
    let mut count = 0;
    for path in file::all(workspace)? {
        let mut rows = file::read(&path)?;
        let is_chosen = |row: &Row| {
            let text = format!("{} {row}", path.file_name().unwrap_or_default().display());
            row.can_be_measured() && filters.iter().all(|filter| text.contains(filter))
        };
        let places: Vec<usize> = (0..rows.len()).filter(|&place| is_chosen(&rows[place])).collect();
        let chosen: Vec<Row> = places.iter().map(|&place| rows[place].clone()).collect();
        count += chosen.len();
        pytorch.measure(&chosen, |index, new| {
            let old = &chosen[index];
            if new == *old {
                println!("{}: the same", old.title());
                return Ok(());
            }
            println!("{}: {}", old.title(), changes(old, &new));
            rows[places[index]] = new;
            file::write(&path, &rows)
        })?;
    }
    ensure!(count > 0, "no row that can be measured has all of {filters:?} in it");
    Ok(())
}

/// The fields that are new or different.
pub(super) fn changes(old: &Row, new: &Row) -> String {
    let changed = new.0.iter().filter(|&(field, value)| old.0.get(field) != Some(value));
    let described = changed.map(|(field, value)| match (old.0.get(field), value.as_array()) {
        (_, Some(list)) => format!("{field} ({} names)", list.len()),
        (Some(before), None) => format!("{field} {before} -> {value}"),
        (None, None) => format!("{field} {value}"),
    });
    described.collect::<Vec<_>>().join(", ")
}
