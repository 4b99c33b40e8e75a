//! The flag reference, `docs/reference.md`, made from the same definitions as `--help`.

use clap::{Arg, Command};

const INTRODUCTION: &str = "\
# Command reference

<!-- Generated from the flags' definitions. To remake it: cargo run -p memfit-cli -- reference docs/reference.md -->

Every command and flag, as `memfit COMMAND --help` shows them. `-h` or `--help` works with each command, and
`memfit --version` prints the version.";

pub(crate) fn reference(mut memfit: Command) -> String {
    memfit.build();
    let mut index = vec!["| command | what it does |\n|---|---|".to_owned()];
    for command in subcommands(&memfit) {
        let name = command.get_name();
        index.push(format!("| [`{name}`](#memfit-{name}) | {} |", about(command)));
    }
    let mut blocks = vec![INTRODUCTION.to_owned(), index.join("\n")];
    blocks.extend(subcommands(&memfit).flat_map(|command| section(command, "##")));
    blocks.join("\n\n")
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help")
}

fn about(command: &Command) -> String {
    escaped(&command.get_about().map(ToString::to_string).unwrap_or_default())
}

/// The Markdown blocks for a command and its subcommands.
fn section(command: &Command, level: &str) -> Vec<String> {
    let usage = command.clone().render_usage().to_string();
    let mut blocks = vec![
        format!("{level} {}", command.get_bin_name().unwrap_or(command.get_name())),
        format!("{}.", about(command)),
        format!("```text\n{}\n```", usage.trim_start_matches("Usage: ")),
    ];
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    blocks.extend(after_help.split_terminator("\n\n").map(paragraph));
    blocks.extend(tables(command, level));
    blocks.extend(subcommands(command).flat_map(|inner| section(inner, &format!("{level}#"))));
    blocks
}

/// A paragraph of the text below the flags. Among examples, a line that ends in a colon is a caption.
fn paragraph(text: &str) -> String {
    let Some(examples) = text.strip_prefix("Examples:\n") else { return escaped(text) };
    let shell_line = |line: &str| match line.trim().strip_suffix(':') {
        Some(caption) => format!("# {caption}"),
        None => line.trim().to_owned(),
    };
    let lines: Vec<String> = examples.lines().map(shell_line).collect();
    format!("```sh\n{}\n```", lines.join("\n"))
}

/// A table of flags for each heading of `--help`. Flags with no heading come first.
fn tables(command: &Command, level: &str) -> Vec<String> {
    let is_listed = |flag: &&Arg| !flag.is_hide_set() && flag.get_id() != "help";
    let mut groups: Vec<(Option<&str>, Vec<String>)> = vec![(None, Vec::new())];
    for flag in command.get_arguments().filter(is_listed) {
        match groups.iter_mut().find(|(heading, _)| *heading == flag.get_help_heading()) {
            Some((_, rows)) => rows.push(row(flag)),
            None => groups.push((flag.get_help_heading(), vec![row(flag)])),
        }
    }

    let mut blocks = Vec::new();
    for (heading, rows) in groups.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        blocks.extend(heading.map(|heading| format!("{level}# {heading}")));
        blocks.push(format!("| flag | meaning | default |\n|---|---|---|\n{}", rows.join("\n")));
    }
    blocks
}

fn row(flag: &Arg) -> String {
    let help = flag.get_long_help().or(flag.get_help()).map(ToString::to_string).unwrap_or_default();
    // A default that is no plain value is written at the end of the help text.
    let (meaning, default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning, escaped(default.trim_end_matches(']'))),
        None => (help.as_str(), default_value(flag)),
    };
    let mut sentences = vec![escaped(meaning.trim_end_matches('.'))];
    sentences.extend(choices(flag));
    let cells = [format!("`{}`", spelling(flag)), sentences.join(". "), default];
    format!("| {} |", cells.map(|cell| cell.replace('|', r"\|").replace('\n', " ")).join(" | "))
}

fn spelling(flag: &Arg) -> String {
    match flag.get_short() {
        Some(letter) => format!("-{letter}, {flag}"),
        None => flag.to_string(),
    }
}

fn default_value(flag: &Arg) -> String {
    match flag.get_default_values().first() {
        Some(value) if flag.get_action().takes_values() => format!("`{}`", value.display()),
        _ => String::new(),
    }
}

fn choices(flag: &Arg) -> Option<String> {
    let mut values = flag.get_possible_values();
    values.retain(|value| !value.is_hide_set());
    if values.is_empty() || flag.is_hide_possible_values_set() {
        return None;
    }
    if values.iter().all(|value| value.get_help().is_none()) {
        let names: Vec<String> = values.iter().map(|value| format!("`{}`", value.get_name())).collect();
        return Some(format!("One of {}", names.join(", ")));
    }
    let lines = values.iter().map(|value| {
        let help = value.get_help().map(ToString::to_string).unwrap_or_default();
        format!("<br>`{}`: {}", value.get_name(), escaped(&help))
    });
    Some(lines.collect())
}

/// Help is plain text, in which these characters are not markup. GitHub reads two `$` as a formula.
fn escaped(text: &str) -> String {
    ['\\', '<', '*', '$', '~']
        .iter()
        .fold(text.to_owned(), |text, &sign| text.replace(sign, &format!("\\{sign}")))
}
