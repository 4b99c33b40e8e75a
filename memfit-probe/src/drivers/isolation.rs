//! Keeps a driver that hangs, panics or crashes from taking the probe with it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::{Answer, Paths};
use crate::device::{Driver, Gpu};
use crate::reading::Error;

/// Tells the answer from whatever a driver prints.
const MARK: &str = "memfit-probe answer: ";

/// The work of a [helper process](crate::Probe::helper): takes its last argument, and returns the
/// line to print. What either holds is private to this crate.
pub fn answer_as_helper(request: &str) -> String {
    let request = serde_json::from_str::<(Driver, Paths, Duration)>(request)
        .map_err(failed("the helper's request is unreadable"));
    // The helper keeps the deadline too, in case its parent is killed and cannot end it.
    let answer: Answer = request.and_then(|(driver, paths, timeout)| {
        let list = driver.functions()?.list;
        Pending::on_thread(move || list(&paths))?.wait(Instant::now(), timeout)
    });
    format!("{MARK}{}", serde_json::json!(answer))
}

fn failed<E: std::fmt::Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| Error::Failed(format!("{what}: {error}"))
}

/// A program that calls [`answer_as_helper`].
#[derive(Clone, Debug)]
pub(crate) struct Helper {
    pub(crate) program: PathBuf,
    pub(crate) arguments: Vec<OsString>,
}

impl Helper {
    pub(super) fn ask(
        &self,
        driver: Driver,
        paths: Paths,
        timeout: Duration,
    ) -> Result<Pending<Vec<Gpu>>, Error> {
        let request =
            serde_json::to_string(&(driver, paths, timeout)).map_err(failed("cannot ask the helper"))?;
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .arg(request)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = Process(Some(command.spawn().map_err(failed("cannot start the helper"))?));
        let output = process.0.as_mut().and_then(|child| child.stdout.take());
        let pending = Pending::on_thread(move || {
            let mut lines = output
                .into_iter()
                .flat_map(|output| BufReader::new(output).split(b'\n').map_while(Result::ok));
            let answer =
                lines.find_map(|line| Some(String::from_utf8_lossy(&line).split_once(MARK)?.1.to_owned()));
            let answer = answer.ok_or_else(|| Error::Failed("the driver crashed".to_owned()))?;
            serde_json::from_str::<Answer>(&answer).map_err(failed("the helper's answer is unreadable"))?
        })?;
        Ok(Pending { _process: process, ..pending })
    }
}

/// A helper that is ended when it is dropped, even if its driver hangs on the way out.
struct Process(Option<Child>);

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            // A process stuck in the kernel outlives the signal, so nobody waits for it.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

/// An answer on its way.
pub(super) struct Pending<T> {
    answer: Receiver<Result<T, Error>>,
    _process: Process,
}

impl<T: Send + 'static> Pending<T> {
    /// A thread that never returns is left behind.
    pub(super) fn on_thread(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<Self, Error> {
        let (sender, answer) = channel();
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(work())))
            .map_err(failed("cannot start a thread"))?;
        Ok(Self { answer, _process: Process(None) })
    }

    pub(super) fn wait(self, start: Instant, timeout: Duration) -> Result<T, Error> {
        self.answer.recv_timeout(timeout.saturating_sub(start.elapsed())).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::Failed(format!("the driver gave no answer in {timeout:?}")),
            RecvTimeoutError::Disconnected => Error::Failed("asking the driver ended in a panic".to_owned()),
        })?
    }
}
