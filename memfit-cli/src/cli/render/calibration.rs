//! A calibration: what the card measured, beside what memfit estimated.

use std::path::Path;

use super::paragraphs::paragraphs;
use super::{Align, BOLD, paint, size, table, words};
use crate::process::calibrate::{Calibrated, Row};

const COLUMNS: [(&str, Align); 6] = [
    ("job", Align::Left),
    ("allocated", Align::Right),
    ("estimate", Align::Right),
    ("error", Align::Right),
    ("reserved", Align::Right),
    ("error", Align::Right),
];
/// An estimate that is lower by more than this is worth a report. It is the default headroom.
const NOTABLE_PERCENT: f64 = 5.0;

/// `file` is where it is kept, if it could be.
pub(crate) fn calibration(calibrated: &Calibrated, file: Option<&Path>) -> String {
    let Calibrated { calibration, default_overhead_bytes, left_out } = calibrated;
    let headline = format!(
        "{} on {}, where the default is {}",
        paint(BOLD, format!("OVERHEAD {}", size(calibration.overhead_bytes))),
        words::cut(&calibration.gpu),
        size(*default_overhead_bytes)
    );
    let rows: Vec<_> = calibration.rows.iter().map(row).collect();

    let driver = calibration.driver_version.as_ref().map(|version| format!("driver {version}, "));
    let libraries = format!("PyTorch {}, transformers {}", calibration.torch, calibration.transformers);
    let mut remarks = vec![("With", driver.unwrap_or_default() + &libraries)];
    if let Some(file) = file {
        let used = "Later answers for this card use that overhead, until the driver or PyTorch changes.";
        remarks.extend([("Used", used.to_owned()), ("File", file.display().to_string())]);
    }
    let is_low = |row: &Row| error(row.estimated_allocated, row.peak_allocated) < -NOTABLE_PERCENT;
    if calibration.rows.iter().any(is_low) {
        let text = "An allocated peak was over 5% above its estimate, so raise --headroom on this card. To report it, \
                    attach the file, which has nothing personal in it.";
        remarks.push(("Alert", text.to_owned()));
    }
    if !left_out.is_empty() {
        let models = left_out.join(", ");
        remarks.push((
            "Note",
            format!("The card had no room for {models}, so the overhead may be a little low."),
        ));
    }
    [headline, table(COLUMNS, &rows), paragraphs(remarks).join("\n")].join("\n\n")
}

fn row(row: &Row) -> [String; 6] {
    let percent = |estimated, measured| format!("{:+.1}%", error(estimated, measured));
    let model = row.model.trim_end_matches("-base-uncased");
    [
        format!("{} {model}", row.job["mode"].as_str().unwrap_or("train")),
        size(row.peak_allocated),
        size(row.estimated_allocated),
        percent(row.estimated_allocated, row.peak_allocated),
        size(row.peak_reserved),
        percent(row.estimated_reserved, row.peak_reserved),
    ]
}

/// In percent. It is negative where the estimate is low.
fn error(estimated: u64, measured: u64) -> f64 {
    100.0 * (estimated as f64 / measured as f64 - 1.0)
}
