//! `docs/reference.md` and the Python API's types, which are generated from the flags.

use crate::Sandbox;

#[test]
fn the_flag_reference_is_up_to_date() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("reference reference.md").status, 0);
    let stored = std::fs::read_to_string("../docs/reference.md").unwrap();
    assert!(
        sandbox.read("reference.md") == stored,
        "docs/reference.md is stale. To remake it: cargo run -p memfit-cli -- reference docs/reference.md"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_python_flags_are_up_to_date() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("python-flags flags.py").status, 0);
    let stored = std::fs::read_to_string("python/memfit/_api/flags.py").unwrap();
    assert!(sandbox.read("flags.py") == stored, "flags.py is stale. Its head says how to remake it");
}

#[test]
fn the_flag_reference_has_each_flag_of_the_help() {
    let sandbox = Sandbox::new();
    sandbox.run("reference reference.md");
    let reference = sandbox.read("reference.md");
    for command in ["estimate", "track", "search", "run", "rehearse", "report", "diagnose"] {
        let section = reference.split("\n## memfit ").find(|it| it.starts_with(command)).unwrap();
        let help = sandbox.run(&format!("{command} --help")).stdout;
        let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
        let flags: Vec<&str> = flags.collect();
        assert!(!flags.is_empty(), "{help}");
        for flag in flags {
            assert!(section.contains(&format!("| `--{flag}")), "{command} --{flag}");
        }
    }
}
