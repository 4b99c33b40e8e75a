//! The `memfit` binary, run as a user runs it.

#[cfg(target_os = "linux")]
mod batch;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod calibration;
mod cards;
mod diagnose;
mod estimate;
#[cfg(target_os = "linux")]
#[path = "../../../memfit-track/tests/track/hog.rs"]
mod hog;
#[cfg(target_os = "linux")]
mod honest_trials;
#[cfg(target_os = "linux")]
mod host_memory;
mod hub;
#[cfg(target_os = "linux")]
mod preload;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod probe;
#[cfg(target_os = "linux")]
mod protection;
#[cfg(target_os = "linux")]
mod real_job;
#[cfg(target_os = "linux")]
mod recording;
mod reference;
#[cfg(target_os = "linux")]
mod rehearse;
mod report;
mod repositories;
#[cfg(target_os = "linux")]
mod retries;
#[cfg(target_os = "linux")]
mod secrets;
mod serve;
mod server;
#[cfg(target_os = "linux")]
mod signals;
mod sleap;
#[cfg(target_os = "linux")]
mod slurm;
#[cfg(all(feature = "cuda", target_os = "linux"))]
#[path = "../../../memfit-probe/tests/probe/stand_in.rs"]
mod stand_in;
#[cfg(target_os = "linux")]
mod track;
mod trainers;
mod verdicts;
#[path = "../../../memfit-estimate/tests/estimate/writers.rs"]
mod writers;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const TINY_CONFIG: &str = r#"{"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": 100, "n_positions": 32}"#;
const TINY_PARAMS: u64 = 108_544;

/// An empty home and working folder, with none of this machine's settings or GPUs. The hub is out of reach
/// unless a test names a server of its own.
struct Sandbox {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Sandbox {
    fn new() -> Self {
        let variables = [("HF_HUB_OFFLINE", "1"), ("CUDA_VISIBLE_DEVICES", ""), ("VK_ICD_FILENAMES", "none")];
        Self {
            folder: TempDir::new().unwrap(),
            variables: variables.map(|(name, value)| (name, value.into())).into(),
        }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn write(&self, path: impl AsRef<Path>, text: &str) -> PathBuf {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Writes a shell script that can be run.
    #[cfg(target_os = "linux")]
    fn write_program(&self, path: &str, body: &str) {
        let path = self.write(path, &format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn command(&self) -> Command {
        self.program(env!("CARGO_BIN_EXE_memfit"))
    }

    /// Runs memfit's `line` on a shell script, which has the batch as `$0`.
    #[cfg(target_os = "linux")]
    fn shell(&self, line: &str, script: &str) -> Command {
        let mut command = self.command();
        command
            .env("PATH", "/usr/bin:/bin")
            .args(line.split_whitespace())
            .args(["--", "sh", "-c", script, "{batch}"]);
        command
    }

    /// Another program, with memfit's path after its words.
    #[cfg(target_os = "linux")]
    fn under(&self, words: &[&str]) -> Command {
        let mut command = self.program(words[0]);
        command.env("PATH", "/usr/bin:/bin").args(&words[1..]).arg(env!("CARGO_BIN_EXE_memfit"));
        command
    }

    #[cfg(target_os = "linux")]
    fn compile(&self, name: &str, source: &str) {
        let source = self.write(format!("{name}.c"), source);
        let built =
            Command::new("cc").arg(&source).args(["-ldl", "-o"]).arg(source.with_extension("")).status();
        assert!(built.unwrap().success());
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.folder.path())
            .envs(self.variables.clone());
        #[cfg(target_os = "linux")]
        signals::start_ignoring(&mut command, &[]);
        command
    }

    /// Runs a command line whose words are split at spaces.
    fn run(&self, line: &str) -> Outcome {
        self.run_words(line.split(' '))
    }

    fn run_words<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Outcome {
        self.command().args(words).output().unwrap().into()
    }
}

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    #[track_caller]
    fn assert_error(&self, words: &str) {
        assert!(
            self.status == 2 && self.stdout.is_empty() && self.stderr.contains(words),
            "wanted {words:?}: {self:?}"
        );
    }
}
