//! Small crates and packages that show what the checks refuse, and what they allow.

use std::fs;
use std::path::Path;

use crate::{import_problems, python_problems, terminal_outside_cli};

fn run(check: fn(&Path) -> Vec<String>, files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    check(folder.path()).concat().replace('\\', "/")
}

/// Checks a crate in which `a` uses `b`, and `b` has this text.
fn with_b(text: &str) -> String {
    let root = "mod a; mod b; pub use a::A as Renamed;";
    run(import_problems, &[("lib.rs", root), ("a.rs", "use crate::b::B;"), ("b/mod.rs", text)])
}

#[test]
fn a_cycle_is_shown_with_a_file_and_line_for_each_link() {
    let files = [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "use crate::b::B;"),
        ("b/mod.rs", "mod deep;"),
        ("b/deep.rs", "\nuse crate::c::C;"),
        ("c.rs", "\n\nuse crate::A;"),
    ];
    let expected = "\
These imports form a cycle:
  a -> b
      a.rs:1: crate::b::B
  b -> c
      b/deep.rs:2: crate::c::C
  c -> a
      c.rs:3: crate::A
";
    assert_eq!(run(import_problems, &files), expected);
}

#[test]
fn no_way_of_writing_a_path_hides_it() {
    for text in [
        "use crate::{Other, Renamed};",
        "use super::a::{self};",
        "use crate as root; type T = root::Renamed;",
        "fn f() { use crate::a::A; }",
        "fn f(_: Vec<super::Renamed>) {}",
        "fn f() { assert!(matches!(1, crate::a::ONE)); }",
        "macro_rules! m { () => { $crate::a::f() } }",
        "#[derive(crate::a::Derive)] struct S;",
        "#[cfg(not(test))] mod inner { use super::super::a::A; }",
    ] {
        assert!(with_b(text).contains("b -> a"), "{text}");
    }
}

#[test]
fn tests_parents_and_other_crates_make_no_cycle() {
    for text in [
        "#[cfg(test)] mod tests { use super::*; use crate::a::A; }",
        "impl B { #[cfg(all(test, unix))] fn f(_: crate::a::A) {} }",
        "use crate::DefinedInTheRoot;",
        "use child::C; mod child { use super::B; }",
        "use anyhow::anyhow; use other::a::A; use Enum::*;",
    ] {
        assert_eq!(with_b(text), "", "{text}");
    }
}

#[test]
fn a_cycle_is_found_below_the_top_level() {
    let text = "use x::X; mod x { use super::y::Y; } mod y { use super::X; }";
    assert!(with_b(text).contains("b/y -> b/x"));
}

#[test]
fn a_glob_import_of_a_module_is_refused() {
    assert!(with_b("use super::*;").starts_with("b/mod.rs:1: super::* hides"));
}

#[test]
fn flags_and_printing_are_refused_outside_cli() {
    let text = "#[derive(clap::Args)] struct S;\nfn f() { eprintln!(); }\nuse anstream::{adapter, stdout};";
    let files = [("lib.rs", "mod cli; mod hub;"), ("cli.rs", text), ("hub.rs", text)];
    let expected = [
        "hub.rs:1: clap::Args belongs in cli/",
        "hub.rs:2: eprintln! belongs in cli/",
        "hub.rs:3: anstream::stdout belongs in cli/",
    ];
    assert_eq!(run(terminal_outside_cli, &files), expected.concat());
}

/// Checks a package in which `a` imports `sub.b`, and `sub.b` has this text.
fn with_python_b(text: &str) -> String {
    let files = [
        ("hook/sitecustomize.py", "import memfit"),
        ("memfit/__init__.py", "from . import a"),
        ("memfit/a.py", "from .sub import b"),
        ("memfit/c.py", "from .sub import leaf"),
        ("memfit/sub/__init__.py", ""),
        ("memfit/sub/b.py", text),
        ("memfit/sub/leaf.py", ""),
    ];
    run(python_problems, &files)
}

#[test]
fn python_cycles_are_found_wherever_the_import_is() {
    for text in [
        "def f():\n    from .. import a",
        "if TYPE_CHECKING:\n    from ..a import A",
        "\nfrom .. import (  # (a comment)\n    a as other,\n)",
        "\nimport os, memfit.a",
        "\nfrom .. import defined_in_the_package",
        "\nfrom .. import c",
    ] {
        assert!(with_python_b(text).contains("memfit/sub/b.py:2: "), "{text}");
    }
    assert_eq!(with_python_b("import a\nfrom . import leaf\n# from .. import a"), "");
}
