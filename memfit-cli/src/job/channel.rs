//! The temporary folder that a job shares with us: its events, our cleanup requests, and the Python hook.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use memfit_track::{Event, Inbox};

use super::{Plan, PrivateFolder, threads, warn};

const EVENTS: &str = "events.jsonl";
const REQUESTS: &str = "cleanup";

/// The folder is removed when this is dropped.
pub(super) struct Channel {
    folder: PrivateFolder,
    inbox: Option<Inbox>,
}

impl Channel {
    /// Makes the folder, and tells `command` of it.
    pub(super) fn open(command: &mut Command, plan: &Plan) -> Result<Self> {
        let folder = PrivateFolder::new_in(&std::env::temp_dir())?;
        let [events, requests, python] = [EVENTS, REQUESTS, "python"].map(|name| folder.path().join(name));
        let inbox = Inbox::create(&events)?;
        File::create_new(&requests)?;
        if !plan.watch.no_hook {
            let hook = plan
                .hook
                .map_or_else(|| super::python::write_small_hook(&python), |hook| Ok(hook.to_owned()))?;
            let existing = std::env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
            let paths = [hook.clone()].into_iter().chain(existing.iter().flat_map(std::env::split_paths));
            command.env("PYTHONPATH", std::env::join_paths(paths)?);
            if plan.trial.is_some() {
                command.env("MEMFIT_HOOK", hook.join("sitecustomize.py"));
            }
        }
        command.env("MEMFIT_EVENTS", events).env_remove("MEMFIT_CLEANUP");
        if plan.trial.is_some() {
            command.env("MEMFIT_TRIAL", "1");
        }
        if !plan.watch.cleanup_at.is_empty() {
            command.env("MEMFIT_CLEANUP", requests);
        }
        Ok(Self { folder, inbox: Some(inbox) })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Leaves the folder for somebody else to remove.
    pub(super) fn keep(self) {
        self.folder.keep();
    }

    /// What asks the job for a cleanup.
    pub(super) fn requester(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let requests = self.folder.path().join(REQUESTS);
        move || append(&requests)
    }

    /// Hands the job's events to `take` as they come.
    pub(super) fn listen(&mut self, mut take: impl FnMut(Event) + Send + 'static) -> Option<Listener> {
        let (mut inbox, is_over) = (self.inbox.take()?, Arc::new(AtomicBool::new(false)));
        let flag = is_over.clone();
        let (confirmation, confirmed) = channel();
        threads::optional(move || {
            loop {
                let (is_last, was_clean) = (flag.load(Ordering::SeqCst), inbox.skipped() == 0);
                let was_whole = !inbox.was_overwritten();
                inbox.drain(is_last, &mut take);
                if was_whole && inbox.was_overwritten() {
                    warn(
                        "the job has overwritten $MEMFIT_EVENTS, so events may be lost; append to it, as with >>",
                    );
                }
                if was_clean && inbox.skipped() > 0 {
                    warn(
                        r#"skipping lines of $MEMFIT_EVENTS that are over 64 KiB or not events such as {"stage": "name"}"#,
                    );
                }
                if is_last {
                    // Closing the inbox keeps the kernel busy for milliseconds, and nobody need wait for that.
                    drop(take);
                    return confirmation.send(()).is_ok();
                }
                inbox.wait();
            }
        })?;
        Some(Listener { events: self.folder.path().join(EVENTS), is_over, confirmed })
    }
}

pub(super) struct Listener {
    events: PathBuf,
    is_over: Arc<AtomicBool>,
    confirmed: Receiver<()>,
}

impl Listener {
    /// Returns once all that the job wrote is recorded.
    pub(super) fn finish(self) {
        self.is_over.store(true, Ordering::SeqCst);
        // A blank line wakes the reader.
        append(&self.events);
        let _ = self.confirmed.recv();
    }
}

fn append(path: &Path) {
    let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(b"\n"));
}
