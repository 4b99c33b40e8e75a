//! Runs a few of the recipe's jobs on a real card, and keeps what they show for later answers about that card.

mod file;
#[cfg(target_os = "linux")]
mod jobs;
#[cfg(target_os = "linux")]
mod measure;

use std::path::Path;

use memfit_track::Size;

use super::record::{Libraries, Python};
use crate::card::Card;
pub(crate) use file::{Calibration, Row};
#[cfg(target_os = "linux")]
pub(crate) use measure::{Calibrated, calibrate};

/// The card with its measured overhead, if it has been calibrated with the driver and the PyTorch that it has now.
pub(crate) fn applied(mut card: Card, python: Option<&Path>) -> Card {
    let (Some(device), Some(name)) = (&card.device, &card.gpu.name) else { return card };
    let stored = match Calibration::load(name) {
        Ok(None) => return card,
        Ok(Some(stored)) => stored,
        Err(error) => {
            card.calibration_note = Some(format!("The overhead is the default: {error:#}."));
            return card;
        }
    };
    let python = Python::choose(python, Libraries::Torch).ok().flatten();
    let torch = python.as_ref().and_then(|python| python.version_of("torch"));
    let driver = device.driver_version.as_deref();
    let then = versions(stored.driver_version.as_deref(), Some(&stored.torch));
    let note = if driver == stored.driver_version.as_deref() && torch == Some(&stored.torch) {
        card.gpu.measured_overhead_bytes = Some(stored.overhead_bytes);
        let overhead = Size(Some(stored.overhead_bytes));
        format!("The CUDA overhead of {overhead} was measured on this card by memfit calibrate, with {then}.")
    } else {
        let now = versions(driver, torch);
        format!(
            "The overhead is the default, since this card was calibrated with {then}, and now has {now}. Run memfit calibrate again."
        )
    };
    Card { calibration_note: Some(note), ..card }
}

fn versions(driver: Option<&str>, torch: Option<&str>) -> String {
    let driver =
        driver.map_or("a driver of no known version".to_owned(), |version| format!("driver {version}"));
    let torch = torch.map_or("no PyTorch on the PATH".to_owned(), |version| format!("PyTorch {version}"));
    format!("{driver} and {torch}")
}
