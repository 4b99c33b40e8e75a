//! Prints timelines, and where they part.

use std::io::{ErrorKind, Write};
use std::ops::Range;

use anyhow::Result;
use memfit_estimate::Estimate;

use super::compare::{Difference, Kind};
use super::recorded::{Event, Recorded};

/// PyTorch's timeline with the bytes that are live after each event. It is long, so a pager may end it early.
pub(super) fn whole(events: &[&Event]) -> Result<()> {
    let mut text = format!("{:>14} {:>13}  made by\n", "live", "bytes");
    let mut live = 0;
    for event in events {
        live += event.bytes;
        text += &format!("{live:>14} {}\n", line(event));
    }
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn difference(difference: &Difference, theirs: &[&Event], ours: &[i128], context: usize) {
    let their_event = theirs.get(difference.theirs);
    let our_bytes = ours[difference.ours];
    match (&difference.kind, their_event) {
        (_, None) => println!("The estimator allocates {our_bytes} bytes after PyTorch has ended."),
        (Kind::Allocation, Some(event)) => {
            println!("PyTorch allocates {} bytes, where the estimator allocates {our_bytes}.", event.bytes);
        }
        (Kind::OnlyTheyFree, Some(event)) => {
            println!("PyTorch frees {} bytes, which the estimator still holds.", -event.bytes);
        }
        (Kind::OnlyWeFree, Some(_)) => {
            println!("The estimator frees {} bytes, which PyTorch still holds.", -our_bytes);
        }
    }
    if let Some(event) = their_event.filter(|event| !event.place.is_empty()) {
        println!("See {}", event.place);
    }

    let marker = |is_marked| if is_marked { '>' } else { ' ' };
    println!("\nPyTorch (a free shows what made the tensor)");
    for index in around(difference.theirs, context, theirs.len()) {
        println!("{} {}", marker(index == difference.theirs), line(theirs[index]));
    }
    println!("\nThe estimator");
    for index in around(difference.ours, context, ours.len()) {
        println!("{} {:>+13}", marker(index == difference.ours), ours[index]);
    }
}

pub(super) fn peaks(pytorch: &Recorded, estimate: &Estimate) {
    println!("\n{:<9} {:>14} {:>14}", "peak", "PyTorch", "estimator");
    for (name, theirs, ours) in [
        ("allocated", pytorch.peak_allocated, estimate.peak_allocated_bytes),
        ("reserved", pytorch.peak_reserved, estimate.peak_reserved_bytes),
    ] {
        let error = 100.0 * (ours as f64 / theirs as f64 - 1.0);
        println!("{name:<9} {theirs:>14} {ours:>14} {error:>+8.3}%");
    }
}

fn around(index: usize, context: usize, length: usize) -> Range<usize> {
    index.saturating_sub(context)..length.min(index.saturating_add(context).saturating_add(1))
}

fn line(event: &Event) -> String {
    let file_and_line = event.place.rsplit('/').next().unwrap_or_default();
    format!("{:>+13}  {file_and_line:<28} {}", event.bytes, event.operator).trim_end().to_owned()
}
