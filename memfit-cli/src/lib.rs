//! The joins between memfit's libraries, and the command line over them.

// Other systems lack the commands that run a job, and so do not use all that those share with the rest.
#![cfg_attr(not(target_os = "linux"), expect(dead_code, unused_imports))]

pub mod answer;
mod card;
mod cli;
mod folders;
mod hub;
mod machine;
mod process;
mod shell;
mod slurm;
mod source;
mod threads;

pub use cli::main;
