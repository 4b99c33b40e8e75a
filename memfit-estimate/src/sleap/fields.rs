//! Kinds of fields that several sections of a training config have.

use serde_json::Value;

use crate::error::Error;
use crate::gap::printable;
use crate::model::Config;

/// A count of layers or a kernel's size.
pub(super) fn small(config: &Config, field: &'static str, default: u64) -> Result<u64, Error> {
    match config.optional_size(field)?.unwrap_or(default) {
        size @ ..=64 => Ok(size),
        size => Err(Error::Config { field, problem: format!("is {size}; it must be at most 64") }),
    }
}

/// A list of places, of which the negative ones count from the end.
pub(super) fn signed_list(config: &Config, field: &'static str) -> Result<Option<Vec<i64>>, Error> {
    let numbers = |list: &Value| list.as_array()?.iter().map(Value::as_i64).collect::<Option<Vec<_>>>();
    let wrong = || Error::Config { field, problem: "must be a list of whole numbers, or null".to_owned() };
    config.get(field).map(|list| numbers(list).ok_or_else(wrong)).transpose()
}

/// The one entry of a section that is not null.
pub(super) fn the_one(
    model: &Config,
    field: &'static str,
    what: &str,
    known: &[&'static str],
) -> Result<(&'static str, Config), Error> {
    let section = model.part(field)?;
    let problem = match &section.names()[..] {
        [name] => match known.iter().find(|known| *known == name) {
            Some(&name) => return Ok((name, section.part(name)?)),
            None => {
                format!(
                    "has the {what} {}, which is not supported (supported: {})",
                    printable(name),
                    known.join(", ")
                )
            }
        },
        [] => format!("has no {what}; fill in one of {}", known.join(", ")),
        names => format!("has more than one {what} ({}); set all but one to null", names.join(" and ")),
    };
    Err(Error::Config { field, problem })
}
