//! Follows one job from its start to its end, and gathers what it used and said.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memfit_search::Exit;
use memfit_track::supervise::{Finished, Notice, Stop, Supervised};
use memfit_track::{Event, Memory, ProcessTree, Results, Size, Tracker, TrackerBuilder};

use super::alerts::Alerts;
use super::captured::Captured;
use super::plan::{Plan, Target};
use super::start::{Links, start};
use super::work::Work;
use super::{gpu, group_kill, stall};
use crate::machine;
use crate::process::cause;
use crate::process::secrets::Secrets;

/// The Python hook asks a framework for its figures four times a second, when it can get the interpreter.
const MARKS_WITHIN: Duration = Duration::from_secs(1);

pub(crate) const CANNOT_END: &str = "some of the job's processes could not be ended";

/// A job that is over.
pub(crate) struct Tracked {
    pub(crate) results: Results,
    /// Set if it did not end by itself.
    pub(crate) stop: Option<Stop>,
    /// What was read of its output.
    pub(crate) output: Captured,
    pub(crate) work: Work,
    /// What is left of it.
    pub(crate) tree: ProcessTree,
}

/// Runs or watches a job until it ends. Once the job has started, `tracker` is called. From then on nothing
/// fails a real job: a part of the tracking that cannot be had is a warning.
pub(crate) fn follow(
    plan: &Plan,
    tracker: impl FnOnce() -> TrackerBuilder,
    heartbeat: impl FnMut(&Results),
) -> Result<Tracked> {
    let Plan { watch, warnings, .. } = *plan;
    let gpus = match &plan.gpus {
        Some(gpus) => Some(gpus.clone()),
        None => watch.device.map(gpu::only).transpose()?,
    };
    let probe = machine::probe();
    let host_total = probe.host().total.bytes();
    let earlier_kills = probe.oom_kills();
    let secrets = plan.target.secrets();
    let (job, mut links) = match plan.target {
        Target::Process(pid) => {
            (Supervised::attach(pid, watch.limit, watch.grace, watch.interval)?, Links::default())
        }
        Target::Block { pid, .. } => {
            (Supervised::attach(pid, watch.limit, watch.grace, watch.interval)?, Links::of_block(plan)?)
        }
        Target::Command(words) => {
            if !plan.is_trial() {
                group_kill::warn_once(&probe, watch.limit, host_total, warnings);
            }
            start(words, plan)?
        }
    };
    let tree = job.tree().clone();

    let gpu = gpu::Reading::default();
    let has_hook = links.channel.is_some() && watch.hooks_python;
    let tracker = tracker()
        .interval(watch.interval)
        .marks_within(if has_hook { MARKS_WITHIN } else { Duration::ZERO })
        .source(Memory::Host, tree.clone())
        .source(Memory::Gpu, gpu.clone());
    let tracker = Arc::new(tracker.build());
    let channel = links.channel.as_mut();
    let alerts = Alerts::new(&tracker, watch, channel.as_deref(), warnings);
    alerts.set_capacity(Memory::Host, [watch.limit, host_total].into_iter().flatten().min());
    let is_sampled = warnings.or_warn(tracker.start()).is_some();
    let work = Arc::new(Mutex::new(Work::default()));
    let listener =
        channel.and_then(|it| it.listen(warnings, recorder(plan, &job, &tracker, &secrets, &work)));
    // A trial that nobody samples or listens to would run as long as the real job.
    let is_lost_trial = plan.is_trial() && !(is_sampled && listener.is_some());
    if is_lost_trial {
        job.stopper()(Stop::Interrupted);
    }
    gpu.watch(gpus, tree.clone(), watch.interval, alerts.clone(), warnings);

    let block_status = begin_block(plan, &job, &links)?;

    let Finished { mut ending, stop, .. } = wait(plan, &job, &links, &tracker, heartbeat);
    ending.exit_code = ending.exit_code.or(block_status.try_recv().ok());
    ensure!(!is_lost_trial, "the trial was ended, since memfit could not follow it; check ulimit -u");
    if let Some(listener) = listener {
        listener.finish();
    }

    // A status of 0 may be a pipeline's, and a kill of our own says nothing of the job.
    let is_status_telling = stop.is_none() && ending.exit_code != Some(0);
    let exit = if is_status_telling { Exit::new(ending.exit_code, ending.signal) } else { Exit::default() };
    let output = links.finish(&tree, exit).unwrap_or_default();
    ending.stderr_clue = output.clue.clone();
    if ending.is_failure() {
        ending.stderr_tail = output.tail.clone();
    }
    // Behind a pipe, a process that the kernel killed leaves only the shell's word for it.
    if ending.is_failure() || output.clue.is_some() {
        ending.oom_kills =
            probe.oom_kills().zip(earlier_kills).and_then(|(now, before)| now.checked_sub(before));
    }
    alerts.finish(tracker.stop().alert_count());
    tracker.record(secrets.event(Event::End(ending)));
    let work = work.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok(Tracked { results: tracker.results(), stop, output: output.without(&secrets), work, tree })
}

/// Lets a block begin, and ends the watching when it is over. Its status comes just before that.
fn begin_block(plan: &Plan, job: &Supervised, links: &Links) -> Result<mpsc::Receiver<i32>> {
    let (sender, status) = mpsc::channel();
    if let (Target::Block { on_ready, wait, .. }, Some(channel)) = (plan.target, &links.channel) {
        let stop = job.stopper();
        std::thread::Builder::new().spawn(move || {
            if let Some(status) = wait() {
                let _ = sender.send(status);
            }
            stop(Stop::Done);
        })?;
        on_ready(&channel.variables);
    }
    Ok(status)
}

fn wait(
    plan: &Plan,
    job: &Supervised,
    links: &Links,
    tracker: &Tracker,
    mut heartbeat: impl FnMut(&Results),
) -> Finished {
    let start = Instant::now();
    let mut has_stalled = false;
    let look = || {
        let results = tracker.results();
        heartbeat(&results);
        if has_stalled || !stall::has_stalled(plan, job.tree(), &links.activity(), &results, start.elapsed())
        {
            return None;
        }
        has_stalled = true;
        plan.warnings
            .warn("a process ran out of memory, and the rest of the job has been silent since; ending it");
        Some(Stop::OutOfMemory)
    };
    job.wait(look, |notice| match notice {
        Notice::PassedLimit if !plan.is_trial() => {
            plan.warnings
                .warn(format!("host memory passed --limit {}; ending the job", Size(plan.watch.limit)));
        }
        Notice::WaitingFor(pids) => plan.warnings.warn(format!(
            "the command has exited, and left {} process(es) in the background, such as {}; holding them to \
             --limit until they end. Ctrl-C stops watching, and leaves them running",
            pids.len(),
            pids[0]
        )),
        Notice::CannotEnd => plan.warnings.warn(CANNOT_END),
        _ => {}
    })
}

/// Records a job's events, and ends a trial on those that settle it.
fn recorder(
    plan: &Plan,
    job: &Supervised,
    tracker: &Arc<Tracker>,
    secrets: &Secrets,
    work: &Arc<Mutex<Work>>,
) -> impl FnMut(Event) + use<> {
    let diagnoser = plan.diagnoser.clone();
    let stop_trial = job.stopper();
    let tracker = tracker.clone();
    let secrets = secrets.clone();
    let work = work.clone();
    move |event| {
        let stop = match &event {
            Event::Done => Some(Stop::Done),
            Event::Exception(text) if cause::is_oom(&diagnoser.text(text, Exit::default())) => {
                Some(Stop::OutOfMemory)
            }
            _ => None,
        };
        let event = secrets.event(event);
        work.lock().unwrap_or_else(PoisonError::into_inner).add(&event);
        tracker.record(event);
        if let Some(stop) = stop {
            stop_trial(stop);
        }
    }
}

/// What the job's processes have told the user, each text once.
pub(crate) fn notes(results: &Results) -> Vec<String> {
    let mut notes = Vec::new();
    for (_, event) in results.events() {
        if let Event::Note(text) = event
            && !notes.contains(text)
        {
            notes.push(text.clone());
        }
    }
    notes
}
