//! Checks that imports between modules run one way, in each crate and in the Python package.
//!
//! Sibling modules may not form a cycle, at any level of the tree. A module's imports include those of
//! the modules inside it. In Rust, a child may use its parent's own items, and a parent its children's.

mod examples;
mod graph;
mod python;
mod rust;

use std::path::Path;

/// Cargo runs a test in its package's folder.
const WORKSPACE: &str = "..";

/// How the paths start that parse flags or write to the terminal. Clippy knows only the macros of `std`.
const TERMINAL: &[&str] = &[
    "clap::",
    "clap_",
    "anstream::AutoStream",
    "anstream::std",
    "anstream::print",
    "anstream::eprint",
    "print!",
    "println!",
    "eprint!",
    "eprintln!",
];

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}

fn import_problems(source: &Path) -> Vec<String> {
    let mut problems = Vec::new();
    for target in rust::Crate::read_all(source) {
        problems.extend(graph::sibling_cycles(&target.links()));
        problems.extend(target.glob_imports());
    }
    problems
}

fn terminal_outside_cli(source: &Path) -> Vec<String> {
    let targets = rust::Crate::read_all(source);
    let uses = targets.iter().flat_map(|target| target.uses_outside("cli", TERMINAL));
    uses.map(|usage| format!("{usage} belongs in cli/")).collect()
}

fn python_problems(folder: &Path) -> Vec<String> {
    let links = python::links(folder);
    // Importing a package runs its `__init__.py`, so here a parent and its child can form a cycle too.
    let cycles = graph::cycles(&links);
    if cycles.is_empty() { graph::sibling_cycles(&links) } else { cycles }
}

#[track_caller]
fn check_crate(name: &str) {
    assert_none(&import_problems(&Path::new(WORKSPACE).join(name).join("src")));
}

#[test]
fn memfit_cli() {
    check_crate("memfit-cli");
}

#[test]
fn memfit_cli_keeps_flags_and_printing_in_cli() {
    assert_none(&terminal_outside_cli(&Path::new(WORKSPACE).join("memfit-cli/src")));
}

#[test]
fn memfit_estimate() {
    check_crate("memfit-estimate");
}

#[test]
fn memfit_probe() {
    check_crate("memfit-probe");
}

#[test]
fn memfit_search() {
    check_crate("memfit-search");
}

#[test]
fn memfit_track() {
    check_crate("memfit-track");
}

#[test]
fn python_package() {
    assert_none(&python_problems(&Path::new(WORKSPACE).join("memfit-cli/python")));
}
