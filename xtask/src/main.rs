//! `cargo xtask`: benchmarks, releases, and the checks that need more than Rust.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "the tasks report on a terminal")]

mod bench;
mod diff_timeline;
mod engines;
mod examples;
mod fuzz;
mod process;
mod recordings;
mod reference;
mod release;
mod workspace;

use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::process::run;
use crate::workspace::Workspace;

/// Benchmarks, releases, and the checks of memfit that need more than Rust
#[derive(Parser)]
#[command(bin_name = "cargo xtask", after_help = "$MEMFIT names a binary to use instead of building one.")]
enum Task {
    /// Track, search and rehearse real PyTorch jobs
    TestPython {
        /// Arguments for pytest
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the real clients of hubs and experiment trackers against loopback servers
    TestClients {
        /// Arguments for pytest
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Rehearse public training scripts, PyTorch's operator database and the published diffusion runs
    TestScripts {
        /// Arguments for pytest
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Hold estimates of public example configs against axolotl and LLaMA-Factory themselves
    TestTrainers(examples::Args),
    /// Hold the descriptions of random jobs against `memfit estimate --rehearse`
    TestRecordings(reference::draw::Args),
    /// Hand the printed vLLM commands to vLLM's own parser and checks
    TestVllm,
    /// Hold buffers and quantized sizes against llama.cpp itself, and time memfit beside llama-fit-params
    TestLlamaCpp {
        /// Only the models whose names contain this
        text: Option<String>,
    },
    /// Print memfit's error and time beside hf-mem's, on models whose vLLM logs are published
    BenchServing,
    /// Record every causal language model in transformers, and say why any gets no answer
    Architectures {
        /// Only the families whose names contain one of these
        texts: Vec<String>,
    },
    /// Print the estimator's errors against the reference rows and against real cards
    Accuracy {
        /// First measure again each row that contains every TEXT, or all rows
        #[arg(long, value_name = "TEXT", num_args = 0..)]
        measure: Option<Vec<String>>,
    },
    /// Measure jobs in PyTorch, and add them to a file of reference rows
    AddRows(reference::add::Args),
    /// Replace drawn.jsonl with random jobs, and measure them in PyTorch
    Draw(reference::draw::Args),
    /// Print the first allocation or free at which the estimator differs from PyTorch
    DiffTimeline(diff_timeline::Args),
    /// Time memfit beside an earlier build of itself and beside other tools
    Bench(bench::Args),
    /// Run each parser's property test for longer
    Fuzz {
        /// How long each test runs
        minutes: u64,
        /// Only the tests whose names contain this
        text: Option<String>,
    },
    /// Build the crates, the archive and the wheel in target/dist
    Release,
}

fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    let workspace = Workspace::find()?;
    match task {
        Task::TestPython { arguments } => {
            // Each test waits for one process at a time.
            let arguments = [vec!["--numprocesses=2".to_owned()], arguments].concat();
            pytest(&workspace, "python", "tests", &arguments)
        }
        Task::TestClients { arguments } => pytest(&workspace, "clients", "client_tests", &arguments),
        Task::TestScripts { arguments } => pytest(&workspace, "scripts", "script_tests", &arguments),
        Task::TestTrainers(args) => examples::test(&workspace, &args),
        Task::TestRecordings(args) => recordings::compare(&workspace, &args),
        Task::TestVllm => engines::test_vllm(&workspace),
        Task::TestLlamaCpp { text } => engines::test_llama_cpp(&workspace, text),
        Task::BenchServing => engines::beside_hf_mem(&workspace),
        Task::Architectures { texts } => recordings::architectures(&workspace, &texts),
        Task::Accuracy { measure } => {
            if let Some(filters) = measure {
                reference::remake::matching(&workspace, &filters)?;
            }
            print_errors(&workspace)
        }
        Task::AddRows(args) => reference::add::run(&workspace, &args),
        Task::Draw(args) => reference::draw::run(&workspace, &args),
        Task::DiffTimeline(args) => return diff_timeline::run(&workspace, &args),
        Task::Bench(args) => bench::all(&workspace, &args),
        Task::Fuzz { minutes, text } => fuzz::run(&workspace, minutes, &text.unwrap_or_default()),
        Task::Release => release::make(&workspace),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// The tests print the tables. On one thread, they come out whole and in order.
fn print_errors(workspace: &Workspace) -> Result<()> {
    let test = "test -p memfit-estimate --test estimate -- --nocapture --test-threads 1 measured:: trainer_runs:: real_cards:: real_servers::";
    run(workspace.cargo().args(test.split(' ')))
}

/// Runs real Python jobs under memfit: a folder of tests, in an `environment` that has its requirements.
fn pytest(workspace: &Workspace, environment: &str, folder: &str, arguments: &[String]) -> Result<()> {
    let folder = format!("memfit-cli/python/{folder}");
    let programs = workspace.environment(environment, &format!("{folder}/requirements.txt"))?;
    let mut pytest = Command::new(programs.join("python"));
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-rs"]).args(arguments);
    run(pytest.current_dir(workspace.root.join(folder)).env("MEMFIT", workspace.memfit()?))
}
