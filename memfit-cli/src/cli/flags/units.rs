//! Sizes, counts, percentages and times, as people type them.

pub(super) use memfit_estimate::parse_count as count;

/// `24GiB`, `24 GB` (decimal), `512M` (binary, as in Slurm and Docker), `1000B` or `0`.
pub(super) fn size(text: &str) -> Result<u64, String> {
    const FORM: &str = "give a size with a unit, such as 24GiB, 24GB or 512MiB";
    let text = text.to_lowercase();
    let (number, unit) = split_unit(&text);
    let number: f64 = number.parse().map_err(|_| FORM)?;
    let prefixed = |(prefix, power): (char, i32)| match unit.strip_prefix(prefix)? {
        "" | "i" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    };
    let scale = match unit {
        "b" => 1.0,
        "" if number == 0.0 => 1.0,
        _ => "kmgt".chars().zip(1..).find_map(prefixed).ok_or(FORM)?,
    };
    // Up to here a float holds every whole number.
    let bytes = (number * scale).round();
    if bytes > 2f64.powi(53) {
        Err("that is more than 8 PiB; check the unit".to_owned())
    } else {
        Ok(bytes as u64)
    }
}

/// The number that `text` starts with, and the rest.
pub(super) fn split_unit(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start())
}

/// `5%` or `5`. A bare fraction is refused, because 0.1 could mean a tenth or a thousandth.
pub(super) fn percent(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number: f64 =
        text.trim_end_matches('%').trim_end().parse().map_err(|_| "give a percentage, such as 5%")?;
    if number > 0.0 && number < 1.0 && !text.ends_with('%') {
        return Err(format!("write {text}% or {}%, whichever is meant", (number * 1e4).round() / 100.0));
    }
    Ok(number)
}

/// `100ms`, `1.5s`, `10m` or `0`.
pub(crate) fn time(text: &str) -> Result<std::time::Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "give a time with a unit, such as 100ms, 5s or 10m".to_owned())
}

/// A size that is not 0.
pub(crate) fn limit(text: &str) -> Result<u64, String> {
    Some(size(text)?)
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| "that would end any job; give a larger size, or leave the flag out".to_owned())
}

/// A count that is not 0.
pub(crate) fn positive_count(text: &str) -> Result<u64, String> {
    Some(count(text)?).filter(|&count| count > 0).ok_or_else(|| "give at least 1".to_owned())
}

/// A time that is not 0.
pub(crate) fn positive_time(text: &str) -> Result<std::time::Duration, String> {
    Some(time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "give a time above 0, such as 30s".to_owned())
}
