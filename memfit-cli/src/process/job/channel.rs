//! The temporary folder that a job shares with us: its events, our cleanup requests, and the Python hook.
//!
//! The two sides talk through files, since a file neither blocks nor breaks if one side dies.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use memfit_track::Event;
use memfit_track::supervise::{Inbox, PrivateFolder};

use super::plan::{Plan, Role, Variables};
use super::{python, threads};
use crate::process::warnings::Warnings;

const EVENTS: &str = "events.jsonl";
const REQUESTS: &str = "cleanup";

/// The folder is removed when this is dropped.
pub(super) struct Channel {
    folder: PrivateFolder,
    inbox: Option<Inbox>,
    /// They tell the job of it.
    pub(super) variables: Variables,
}

impl Channel {
    pub(super) fn open(plan: &Plan) -> Result<Self> {
        let folder = PrivateFolder::new_in(&std::env::temp_dir())?;
        let events = folder.path().join(EVENTS);
        let requests = folder.path().join(REQUESTS);
        let inbox = Inbox::create(&events)?;
        File::create_new(&requests)?;
        let mut variables: Variables = vec![
            ("MEMFIT_EVENTS", events.into()),
            // The Python API runs this, where the hook supplies the package.
            ("MEMFIT_PROGRAM", std::env::current_exe().unwrap_or_default().into()),
            // Ranks go through a trainer's phases together, so only one of those that we see reports them.
            ("MEMFIT_LOCAL_RANK", std::env::var_os("LOCAL_RANK").unwrap_or("0".into())),
        ];
        if plan.watch.hooks_python {
            let hook = match plan.role {
                Role::Trial { hook, .. } => hook.to_owned(),
                Role::Real | Role::Retryable { .. } => {
                    python::write_small_hook(&folder.path().join("python"))?
                }
            };
            let existing = std::env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
            let paths = [hook.clone()].into_iter().chain(existing.iter().flat_map(std::env::split_paths));
            variables.push(("PYTHONPATH", std::env::join_paths(paths)?));
            if plan.is_trial() {
                variables.push(("MEMFIT_HOOK", hook.join("sitecustomize.py").into()));
            }
        }
        if plan.is_trial() {
            variables.push(("MEMFIT_TRIAL", "1".into()));
        }
        if !plan.watch.cleanups.is_empty() {
            variables.push(("MEMFIT_CLEANUP", requests.into()));
        }
        Ok(Self { folder, inbox: Some(inbox), variables })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn into_folder(self) -> PrivateFolder {
        self.folder
    }

    /// What asks the job for a cleanup.
    pub(super) fn requester(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let requests = self.folder.path().join(REQUESTS);
        move || append(&requests)
    }

    /// Hands the job's events to `take` as they come.
    pub(super) fn listen(
        &mut self,
        warnings: &Warnings,
        mut take: impl FnMut(Event) + Send + 'static,
    ) -> Option<Listener> {
        let mut inbox = self.inbox.take()?;
        let (confirmation, confirmed) = channel();
        let listener =
            Listener { events: self.folder.path().join(EVENTS), is_over: Arc::default(), confirmed };
        let is_over = listener.is_over.clone();
        let problems = warnings.clone();
        threads::spawn_or_warn(warnings, move || {
            loop {
                let is_last = is_over.load(Ordering::SeqCst);
                drain(&mut inbox, is_last, &mut take, &problems);
                if is_last {
                    break;
                }
                inbox.wait();
            }
            // Closing the inbox keeps the kernel busy for milliseconds, and nobody need wait for that.
            drop(take);
            let _ = confirmation.send(());
        })?;
        Some(listener)
    }
}

/// Warns of each kind of mistake the first time that the job makes it.
fn drain(inbox: &mut Inbox, is_last: bool, take: impl FnMut(Event), warnings: &Warnings) {
    let had_skipped = inbox.skipped() > 0;
    let was_overwritten = inbox.was_overwritten();
    inbox.drain(is_last, take);
    if inbox.was_overwritten() && !was_overwritten {
        warnings
            .warn("the job has overwritten $MEMFIT_EVENTS, so events may be lost; append to it, as with >>");
    }
    if inbox.skipped() > 0 && !had_skipped {
        warnings.warn(r#"skipping lines of $MEMFIT_EVENTS that are over 64 KiB or not events such as {"stage": "name"}"#);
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
