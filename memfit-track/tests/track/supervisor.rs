//! Real jobs and trials under a supervisor. Signals and helpers need a program of their own, and memfit-cli tests them.

use std::process::Command;
use std::time::Duration;

use memfit_track::supervise::{Notice, Stop, Supervisor};

use crate::MIB;
use crate::hog::{HOG, eventually};

const LONG: Duration = Duration::from_secs(600);

fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

#[test]
fn a_trial_that_is_stopped_leaves_no_process() {
    let supervisor = Supervisor::for_trial(None, LONG).unwrap();
    let trial = supervisor.spawn(shell("trap '' TERM; sleep 600 & wait"), None).unwrap();
    eventually(|| trial.tree().pids().len() == 2);
    trial.stopper()(Stop::Done);
    let finished = trial.wait(|| None, |_| {});
    assert_eq!((finished.stop, finished.ending.signal), (Some(Stop::Done), Some(9)));
    assert!(trial.tree().pids().is_empty());
}

#[test]
fn only_its_callers_heartbeat_can_stop_a_real_job() {
    let job = Supervisor::for_job(None, LONG).unwrap().spawn(shell("exec sleep 600"), None).unwrap();
    job.stopper()(Stop::Done);
    let finished = job.wait(|| Some(Stop::OutOfMemory), |_| {});
    assert_eq!((finished.stop, finished.ending.signal), (Some(Stop::OutOfMemory), Some(15)));
}

#[test]
fn a_job_that_passes_its_limit_is_ended_with_a_notice() {
    let mut command = Command::new(&*HOG);
    command.args(["+100", "S"]);
    let job = Supervisor::for_job(Some(50 * MIB), Duration::ZERO).unwrap().spawn(command, None).unwrap();
    let mut notices = Vec::new();
    let finished = job.wait(|| None, |notice| notices.push(notice));
    assert_eq!((finished.ending.passed_limit_bytes, notices), (Some(50 * MIB), vec![Notice::PassedLimit]));
}
