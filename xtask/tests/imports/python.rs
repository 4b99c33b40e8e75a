//! Reads the imports of the Python package and the hook, indented ones too.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use walkdir::WalkDir;

use crate::graph::{Link, ModulePath};

/// Every import of one of these modules by another.
pub(crate) fn links(folder: &Path) -> Vec<Link> {
    // Ruff keeps each statement on a line of its own, and wraps a long list of names in brackets.
    let statement = r"(?m)^ *(?:from (?<base>[\w.]+) )?import (?<names>\([^)]*\)|.*)";
    let statement = Regex::new(statement).unwrap();
    let comment = Regex::new("#.*").unwrap();

    let files = files(folder);
    let mut links = Vec::new();
    for (module, file) in &files {
        let text = fs::read_to_string(folder.join(file)).unwrap();
        let text = comment.replace_all(&text, "");
        for import in statement.captures_iter(&text) {
            let line = text[..import.get_match().start()].matches('\n').count() + 1;
            let base = import.name("base").map_or("", |base| base.as_str());
            let names = import["names"].trim_matches(['(', ')']).split(',');
            for name in names.filter_map(|name| name.split_whitespace().next()) {
                let mut imported = absolute(base, file);
                imported.extend(name.split('.').map(String::from));
                if !files.contains_key(&imported) {
                    imported.pop(); // It is an item, so the link is to the module that holds it.
                }
                if files.contains_key(&imported) {
                    let source = format!("{}:{line}: {name}", file.display());
                    links.push(Link { from: module.clone(), to: imported, source });
                }
            }
        }
    }
    links
}

/// Each module's file, relative to `folder`.
fn files(folder: &Path) -> BTreeMap<ModulePath, PathBuf> {
    let mut files = BTreeMap::new();
    for entry in ["hook", "memfit"].into_iter().flat_map(|name| WalkDir::new(folder.join(name))) {
        let path = entry.unwrap().into_path();
        let file = path.strip_prefix(folder).unwrap();
        if file.extension().is_some_and(|extension| extension == "py") {
            let mut module = components(&file.with_extension(""));
            module.pop_if(|name| name == "__init__");
            files.insert(module, file.to_owned());
        }
    }
    files
}

/// What `from BASE import` means in this file. Each leading dot is one step up from the file.
fn absolute(base: &str, file: &Path) -> ModulePath {
    let names = base.trim_start_matches('.');
    let mut path = match base.len() - names.len() {
        0 => Vec::new(),
        dots => components(file.ancestors().nth(dots).unwrap()),
    };
    path.extend(names.split_terminator('.').map(String::from));
    path
}

fn components(path: &Path) -> ModulePath {
    path.iter().map(|name| name.to_string_lossy().into_owned()).collect()
}
