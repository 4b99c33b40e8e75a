//! A tracked job: the one way in which commands run or watch a process tree.

mod capture;
mod captured;
mod channel;
mod conduit;
mod folder;
mod gpu;
mod heir;
mod input;
mod limit;
mod log;
mod plan;
mod python;
mod responses;
mod signals;
mod stall;
mod start;
mod supervisor;
mod threads;
mod witness;
mod work;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memfit_search::Exit;
use memfit_track::{
    Child, Ending, Event, Guard, Memory, ProcessTree, Results, Size, Tracker, TrackerBuilder,
};

pub(crate) use captured::Captured;
pub(crate) use folder::{PrivateFolder, remove_tree};
pub(crate) use heir::{Heir, Inheritance};
pub(crate) use input::{Feeder, Input};
pub(crate) use log::NewLog;
pub(crate) use plan::{Plan, Retry, Stop, Target, Trial, describe};
pub(crate) use python::write_hook;
use responses::Responses;
pub(crate) use signals::{die_as, interruption};
use start::Started;
pub(crate) use start::{Interrupted, NotStarted, become_job, cannot_run};
use supervisor::{Message, Notice, Supervisor};
pub(crate) use threads::NoRoom;
use witness::Witness;
pub(crate) use work::Work;

use crate::secrets::Secrets;
use crate::{cause, machine, render};

/// How often the caller gets the results so far.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// The Python hook asks a framework for its figures four times a second, when it can get the interpreter.
const MARKS_WITHIN: Duration = Duration::from_secs(1);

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

/// Runs or watches a job until it ends. Once the job has started, `begin` is called. From then on nothing
/// fails a real job: a part of the tracking that cannot be had is a warning.
pub(crate) fn track(
    plan: &Plan,
    begin: impl FnOnce() -> TrackerBuilder,
    mut heartbeat: impl FnMut(&Results),
) -> Result<Tracked> {
    let flags = plan.watch;
    let gpus = match &plan.gpus {
        Some(gpus) => Some(gpus.clone()),
        None => flags.device.map(gpu::only).transpose()?,
    };
    let probe = machine::probe();
    let (host_total, earlier_kills) = (probe.host().total.bytes(), probe.oom_kills());
    let secrets = plan.target.secrets();
    if plan.trial.is_none() && matches!(plan.target, Target::Command(_)) {
        limit::warn_of_group_kill(&probe, flags.limit, host_total);
    }
    let Supervised { tree, mut started, sender, notices, _leash } = supervise(plan)?;

    let gpu = gpu::Reading::default();
    let has_hook = started.is_some() && !flags.no_hook;
    let builder =
        begin().interval(flags.interval).marks_within(if has_hook { MARKS_WITHIN } else { Duration::ZERO });
    let tracker =
        Arc::new(builder.source(Memory::Host, tree.clone()).source(Memory::Gpu, gpu.clone()).build());
    let host_capacity = [flags.limit, host_total].into_iter().flatten().min();
    let channel = started.as_mut().and_then(|started| started.channel.as_mut());
    let responses = Responses::new(&tracker, flags, channel.as_deref(), host_capacity);
    let is_sampled = tracker.start().map_err(warn).is_ok();
    let work = Arc::new(Mutex::new(Work::default()));
    let listener =
        channel.and_then(|it| it.listen(recorder(plan, &tracker, &secrets, &work, sender.clone())));
    // A trial that nobody limits or listens to would run as long as the real job.
    let is_in_hand = plan.trial.is_none() || is_sampled && listener.is_some();
    if !is_in_hand {
        let _ = sender.send(Message::Stop(Stop::Interrupted));
    }
    gpu.watch(gpus, tree.clone(), flags.interval, responses.clone());

    let (start, mut stall) = (Instant::now(), None);
    let (mut ending, stop) = loop {
        let results = tracker.results();
        heartbeat(&results);
        if stall.is_none()
            && started.as_ref().is_some_and(|it| stall::has_stalled(plan, it, &results, start.elapsed()))
        {
            warn("a process ran out of memory, and the rest of the job has been silent since; ending it");
            stall = Some(Stop::OutOfMemory);
            end(&tree, flags.grace);
        }
        match notices.recv_timeout(HEARTBEAT) {
            Ok(Notice::Over(ending, stop)) => break (ending, stop.or(stall)),
            Ok(Notice::EndingForLimit) if plan.trial.is_none() => {
                warn(format!("host memory passed --limit {}; ending the job", Size(flags.limit)));
            }
            Ok(Notice::WaitingFor(pids)) => warn(format!(
                "the command has exited, and left {} process(es) in the background, such as {}; holding them to \
                 --limit until they end. Ctrl-C leaves them to themselves",
                pids.len(),
                pids[0]
            )),
            Ok(Notice::EndingForLimit) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break (Ending::default(), None),
        }
    };
    if plan.trial.is_some() {
        end(&tree, Duration::ZERO);
    }
    ensure!(is_in_hand, "the trial was ended, since memfit could not follow it; check ulimit -u");
    listener.into_iter().for_each(channel::Listener::finish);
    // A status of 0 may be a pipeline's, and a kill of our own says nothing of the job.
    let is_telling = stop.is_none() && ending.exit_code != Some(0);
    let exit = if is_telling { Exit::new(ending.exit_code, ending.signal) } else { Exit::default() };
    let output = started.and_then(|started| started.finish(exit)).unwrap_or_default();
    ending.stderr_clue = output.clue.clone();
    ending.stderr_tail = output.tail.clone().filter(|_| ending.is_failure());
    // Behind a pipe, a process that the kernel killed leaves only the shell's word for it.
    if ending.is_failure() || output.clue.is_some() {
        ending.oom_kills =
            probe.oom_kills().zip(earlier_kills).and_then(|(now, before)| now.checked_sub(before));
    }
    responses.finish(tracker.stop().alert_count());
    tracker.record(secrets.event(Event::End(ending)));
    let work = work.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok(Tracked { results: tracker.results(), stop, output: output.without(&secrets), work, tree })
}

/// A job that has started, with the two ends of its supervisor.
struct Supervised {
    tree: ProcessTree,
    /// `None` for a process that is only watched.
    started: Option<Started>,
    sender: Sender<Message>,
    notices: Receiver<Notice>,
    /// The limit is watched until this is dropped.
    _leash: Option<Sender<()>>,
}

/// All that is needed to signal the job and to learn of its end is started first.
fn supervise(plan: &Plan) -> Result<Supervised> {
    let is_command = matches!(plan.target, Target::Command(_));
    if is_command {
        threads::ensure_room().map_err(NoRoom)?;
    }
    let (sender, messages) = channel();
    let (notifier, notices) = channel();
    let ended = sender.clone();
    let waiter = threads::standby(move |child: Arc<Child>| drop(ended.send(Message::Ended(child.wait()))));
    let waiter = waiter.map_err(NoRoom)?;
    let supervisor = threads::standby(move |it: Supervisor| it.run(messages, &notifier)).map_err(NoRoom)?;
    let watcher = plan.watch.limit.map(|_| limit::watcher(sender.clone())).transpose().map_err(NoRoom)?;
    let (watcher, _leash) = watcher.unzip();
    let witness = (is_command && plan.trial.is_none()).then(Witness::start);
    signals::send_to(sender.clone()).map_err(NoRoom)?;

    let (tree, started) = match plan.target {
        Target::Command(words) => Started::spawn(words, plan).map(|it| (it.child.tree(), Some(it)))?,
        Target::Process(pid) => (ProcessTree::of(pid)?, None),
    };
    plan.files_in_memory.iter().for_each(|folder| tree.own_folder(folder.clone()));
    let guard = plan.watch.limit.map(|limit| Guard::new(tree.clone(), limit));
    if let Some((watcher, guard)) = watcher.zip(guard.clone()) {
        watcher.begin(guard);
    }
    let child = started.as_ref().map(|started| started.child.clone());
    if let Some(child) = child.clone() {
        waiter.begin(child);
    }
    supervisor.begin(Supervisor {
        tree: tree.clone(),
        child,
        trial: plan.trial,
        witness,
        early_signal: interruption(),
        guard,
        grace: plan.watch.grace,
        interval: plan.watch.interval,
    });
    Ok(Supervised { tree, started, sender, notices, _leash })
}

/// Records a job's events, and tells the supervisor of those that end a trial.
fn recorder(
    plan: &Plan,
    tracker: &Arc<Tracker>,
    secrets: &Secrets,
    work: &Arc<Mutex<Work>>,
    supervisor: Sender<Message>,
) -> impl FnMut(Event) + use<> {
    let (tracker, diagnoser, secrets) = (tracker.clone(), plan.diagnoser.clone(), secrets.clone());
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
            let _ = supervisor.send(Message::Stop(stop));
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

/// Ends every process of a job.
pub(crate) fn end(tree: &ProcessTree, grace: Duration) {
    if !tree.end(grace) {
        warn("some of the job's processes could not be ended");
    }
}

/// The status to exit with for a job that ended so, which is never 0 if it passed `--limit`. If a signal ended
/// it, this process dies of it too.
pub(crate) fn pass_on(ending: &Ending) -> Option<u8> {
    ending.status().map(|code| code as u8).or_else(|| ending.signal.map(die_as))
}

fn warn(text: impl std::fmt::Display) {
    render::progress(&format!("memfit: {text}"));
}
