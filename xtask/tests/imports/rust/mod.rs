//! Resolves the paths that a crate's modules use to the modules that define them.

mod parse;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::graph::{Link, ModulePath};
use parse::Module;

/// A library or a binary, without its `#[cfg(test)]` code.
pub(crate) struct Crate {
    modules: BTreeMap<ModulePath, Module>,
}

/// What a path has passed through on its way to a definition.
#[derive(Default)]
struct Route {
    modules: BTreeSet<ModulePath>,
    /// Imports already followed. `use anyhow::anyhow` would otherwise lead to itself for ever.
    imports: BTreeSet<(ModulePath, String)>,
}

impl Crate {
    /// The library and the binary in a `src` folder.
    pub(crate) fn read_all(source: &Path) -> Vec<Crate> {
        let roots = ["lib.rs", "main.rs"].into_iter().filter(|root| source.join(root).exists());
        let crates: Vec<Crate> = roots.map(|root| Crate { modules: parse::modules(source, root) }).collect();
        assert!(!crates.is_empty(), "{} has no lib.rs or main.rs", source.display());
        crates
    }

    /// A link to each module that a path names, and to the one behind each re-export.
    pub(crate) fn links(&self) -> Vec<Link> {
        let mut links = Vec::new();
        for (from, module) in &self.modules {
            for usage in &module.usages {
                let mut route = Route::default();
                self.follow(from, &usage.path, &mut route);
                for to in route.modules {
                    links.push(Link { from: from.clone(), to, source: usage.to_string() });
                }
            }
        }
        links
    }

    /// `use module::*` would hide where a name comes from. The variants of an enum hide nothing.
    pub(crate) fn glob_imports(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (from, module) in &self.modules {
            for glob in &module.globs {
                if self.follow(from, &glob.path, &mut Route::default()).is_some() {
                    problems.push(format!("{glob}::* hides its imports from this check; name the items"));
                }
            }
        }
        problems
    }

    /// The paths with one of these prefixes, anywhere but in one top-level module.
    pub(crate) fn uses_outside(&self, allowed: &str, prefixes: &[&str]) -> Vec<String> {
        let others = self.modules.iter().filter(|(path, _)| path.first().is_none_or(|top| top != allowed));
        let usages = others.flat_map(|(_, module)| &module.usages);
        usages
            .filter(|usage| prefixes.iter().any(|prefix| usage.path.join("::").starts_with(prefix)))
            .map(ToString::to_string)
            .collect()
    }

    /// Walks `path` from the module `start`. Returns the module that the whole path names, if it names one.
    fn follow(&self, start: &ModulePath, path: &[String], route: &mut Route) -> Option<ModulePath> {
        let mut here = start.clone();
        for name in path {
            here = match name.as_str() {
                "crate" => Vec::new(),
                "self" => here,
                "super" => here.split_last()?.1.to_vec(),
                name => self.look_up(&here, name, route)?,
            };
            route.modules.insert(here.clone());
        }
        Some(here)
    }

    fn look_up(&self, here: &ModulePath, name: &str, route: &mut Route) -> Option<ModulePath> {
        let child = [here.as_slice(), &[name.to_owned()]].concat();
        if self.modules.contains_key(&child) {
            return Some(child);
        }
        let imports = self.modules[here].imports.get(name)?;
        if !route.imports.insert((here.clone(), name.to_owned())) {
            return None;
        }
        // Under different `cfg`s one name has several imports, and each of them counts.
        let targets: Vec<_> = imports.iter().filter_map(|path| self.follow(here, path, route)).collect();
        targets.into_iter().next()
    }
}
