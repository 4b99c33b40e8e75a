//! The types of the Python API's keywords, `python/memfit/_api/flags.py`, made from the same definitions as `--help`.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, Command};

const INTRODUCTION: &str = r#""""The flags of memfit's commands, as keywords.

Generated. To remake it: cargo run -p memfit-cli -- python-flags memfit-cli/python/memfit/_api/flags.py
"""

from __future__ import annotations

import os
from typing import Sequence, TypedDict"#;

/// Each command, its class, and the flags that make no sense in a call.
const COMMANDS: [(&str, &str, &[&str]); 5] = [
    ("estimate", "Estimate", &["formula", "model"]),
    ("rehearse", "Rehearse", &[]),
    ("search", "Search", &[]),
    ("track", "Track", &["pid", "capture", "cleanup-at", "no-hook"]),
    ("diagnose", "Diagnose", &[]),
];
const NEVER: [&str; 3] = ["help", "json", "quiet"];

pub(crate) fn python_flags(mut memfit: Command) -> String {
    memfit.build();
    let mut blocks = vec![INTRODUCTION.to_owned()];
    let mut negated = BTreeSet::new();
    let mut repeated = BTreeSet::new();
    for (name, class, left_out) in COMMANDS {
        let Some(command) = memfit.find_subcommand(name) else { continue };
        let has_flag = |long: &str| command.get_arguments().any(|flag| flag.get_long() == Some(long));
        let mut lines = vec![format!("class {class}Flags(TypedDict, total=False):")];
        for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
            let Some(long) = flag.get_long() else { continue };
            let is_negation = long.strip_prefix("no-").is_some_and(has_flag);
            if is_negation || NEVER.contains(&long) || left_out.contains(&long) {
                continue;
            }
            let keyword = long.replace('-', "_");
            lines.push(format!("    {keyword}: {} | None", type_of(flag)));
            negated.extend(has_flag(&format!("no-{long}")).then(|| keyword.clone()));
            repeated.extend(is_repeated(flag).then_some(keyword));
        }
        blocks.push(lines.join("\n"));
    }
    blocks.push(set("`False` turns these off, where a config or a trainer has them on.", "NEGATED", negated));
    blocks.push(set("These take a list too.", "REPEATED", repeated));
    blocks.join("\n\n\n")
}

/// `--gpu` can be given twice, but only the last counts.
fn is_repeated(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append) && flag.get_id() != "gpu"
}

fn type_of(flag: &Arg) -> &'static str {
    let value = flag.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    match value {
        _ if !flag.get_action().takes_values() => "bool",
        "FOLDER" if is_repeated(flag) => "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]",
        _ if is_repeated(flag) => "str | Sequence[str]",
        "FILE" | "FILE.slp" | "PATH" => "str | os.PathLike[str]",
        "PERCENT" | "RATE" | "SHARE" | "X" => "float | str",
        "N|HxW" => "int | str | tuple[int, int]",
        "N" | "N|all" | "N[:M]" => "int | str",
        _ => "str",
    }
}

fn set(comment: &str, name: &str, keywords: BTreeSet<String>) -> String {
    let lines: String = keywords.iter().map(|keyword| format!("    \"{keyword}\",\n")).collect();
    format!("# {comment}\n{name} = {{\n{lines}}}")
}
