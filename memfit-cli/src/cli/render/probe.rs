//! This machine's memory: a line with a usage bar for each pool, and under it the sources.

use memfit_probe::{Gpu, Gpus, Host, Kind, Process, Reading};

use super::chart::Bars;
use super::{BAD, BOLD, DIM, GOOD, WARNING, labelled, paint, size};
use crate::machine;

const BAR_WIDTH: usize = 24;
const MOST_PROCESSES: usize = 5;

pub(crate) fn probe(host: &Host, gpus: &Gpus) -> String {
    let mut lines = vec![paint(BOLD, format!("{:<9}{:>12}  {:>12}  in use", "", "total", "free"))];
    lines.extend(pool("RAM", &host.total, &host.available));
    if host.total != host.machine_total || host.available != host.machine_available {
        let [total, available] = [&host.machine_total, &host.machine_available].map(figure);
        lines.extend(detail(&format!(
            "within this job's limit; the machine has {total}, with {available} available"
        )));
    }
    lines.extend(pool("swap", &host.swap_total, &host.swap_free));
    lines.extend(pool("/dev/shm", &host.shm_total, &host.shm_free));

    lines.extend(gpus.all.iter().flat_map(gpu));
    lines.push(String::new());
    if gpus.visible().is_empty() {
        lines.push(format!("{}.", machine::no_gpu(gpus)));
    }
    lines.extend(gpus.unreadable().iter().flat_map(|reason| labelled("Unread", BAD, reason.split(' '), " ")));
    for report in &gpus.drivers {
        let outcome = match &report.devices {
            Ok(1) => "1 device".to_owned(),
            Ok(count) => format!("{count} devices"),
            Err(memfit_probe::Error::Failed(_)) => "failed".to_owned(),
            Err(reason) => reason.to_string(),
        };
        lines.extend(labelled(&report.driver.to_string(), DIM, outcome.split(' '), " "));
    }
    lines.extend(
        machine::warnings(gpus).iter().flat_map(|note| labelled("Note", WARNING, note.split(' '), " ")),
    );
    lines.join("\n")
}

fn figure(reading: &Reading) -> String {
    reading.bytes().map_or_else(|| "not measured".to_owned(), size)
}

fn detail(text: &str) -> Vec<String> {
    labelled("", DIM, text.split(' '), " ").into_iter().map(|line| paint(DIM, line)).collect()
}

fn pool(name: &str, total: &Reading, free: &Reading) -> Vec<String> {
    let mut line = format!("{name:<9}{:>12}  {:>12}", figure(total), figure(free));
    if let (Some(total @ 1..), Some(free)) = (total.bytes(), free.bytes()) {
        let used = total.saturating_sub(free);
        let percent = (used as f64 / total as f64 * 100.0).round() as u8;
        let style = match percent {
            ..70 => GOOD,
            70..90 => WARNING,
            _ => BAD,
        };
        line += &format!(
            "  {} {percent:>3}%",
            Bars { width: BAR_WIDTH, full: total, mark: Some(total) }.bar(used, style)
        );
    }
    let origin = |reading: &Reading| {
        format!("{} {}", if reading.bytes().is_some() { "from" } else { "because" }, reading.origin())
    };
    let mut lines = vec![line];
    if origin(total) == origin(free) {
        lines.extend(detail(&origin(total)));
    } else {
        lines.extend(
            [("total", total), ("free", free)]
                .iter()
                .flat_map(|(name, reading)| detail(&format!("{name}: {}", origin(reading)))),
        );
    }
    lines
}

fn gpu(gpu: &Gpu) -> Vec<String> {
    let label = gpu.index.map_or("unused".to_owned(), |index| format!("GPU {index}"));
    let mut lines = vec![
        String::new(),
        paint(if gpu.index.is_some() { BOLD } else { DIM }, format!("{label:<9}{}", gpu.name)),
    ];
    lines.extend(
        gpu.hidden_because.iter().flat_map(|reason| {
            labelled("", DIM, format!("A job would not see it: {reason}.").split(' '), " ")
        }),
    );
    lines.extend(pool("", &gpu.total, &gpu.free));

    let facts = [
        (gpu.kind == Kind::Unified).then(|| "shares the RAM above".to_owned()),
        gpu.compute_capability.map(|(major, minor)| format!("compute capability {major}.{minor}")),
        gpu.driver_version.as_ref().map(|version| format!("driver {version}")),
        gpu.reserved.bytes().map(|bytes| format!("{} kept by the driver", size(bytes))),
        gpu.pci_id.clone(),
        if gpu.kind == Kind::Software { None } else { gpu.uuid.clone() },
    ];
    lines.extend(
        labelled("", DIM, facts.iter().flatten().map(String::as_str), ", ")
            .into_iter()
            .map(|line| paint(DIM, line)),
    );
    lines.extend(labelled(
        "",
        DIM,
        holders(gpu.processes.as_deref().unwrap_or_default()).iter().map(String::as_str),
        ", ",
    ));
    lines
}

/// The largest processes first.
fn holders(processes: &[Process]) -> Vec<String> {
    let mut sorted: Vec<&Process> = processes.iter().collect();
    sorted.sort_by_key(|process| std::cmp::Reverse(process.used.bytes()));
    let shown = sorted
        .iter()
        .take(MOST_PROCESSES)
        .map(|process| format!("pid {}: {}", process.pid, figure(&process.used)));
    shown
        .chain(
            (processes.len() > MOST_PROCESSES)
                .then(|| format!("and {} more", processes.len() - MOST_PROCESSES)),
        )
        .collect()
}
