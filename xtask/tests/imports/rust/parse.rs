//! Reads a crate's modules, and the paths that each of them uses outside its tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, UseTree};

use crate::graph::ModulePath;

#[derive(Default)]
pub(super) struct Module {
    /// The paths behind each name that a `use` brings in.
    pub(super) imports: BTreeMap<String, Vec<Vec<String>>>,
    /// Every path in a `use` or in code. A macro's name ends in `!`.
    pub(super) usages: Vec<Usage>,
    /// The path before each `::*`.
    pub(super) globs: Vec<Usage>,
}

pub(super) struct Usage {
    pub(super) path: Vec<String>,
    file: PathBuf,
    line: usize,
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}: {}", self.file.display(), self.line, self.path.join("::"))
    }
}

/// All the modules under the file `root`, which is in the folder `source`.
pub(super) fn modules(source: &Path, root: &str) -> BTreeMap<ModulePath, Module> {
    let mut reader = Reader { source, file: PathBuf::new(), module: Vec::new(), modules: BTreeMap::new() };
    reader.read(root.into());
    reader.modules
}

struct Reader<'a> {
    source: &'a Path,
    file: PathBuf,
    module: ModulePath,
    modules: BTreeMap<ModulePath, Module>,
}

impl Reader<'_> {
    fn current(&mut self) -> &mut Module {
        self.modules.entry(self.module.clone()).or_default()
    }

    fn read(&mut self, file: PathBuf) {
        let path = self.source.join(&file);
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let outer_file = std::mem::replace(&mut self.file, file);
        self.current();
        self.visit_file(&syntax);
        self.file = outer_file;
    }

    fn usage(&self, path: &[&Ident]) -> Usage {
        Usage {
            path: path.iter().map(ToString::to_string).collect(),
            file: self.file.clone(),
            line: path.last().map_or(0, |name| name.span().start().line),
        }
    }

    fn add_usage(&mut self, path: &[&Ident]) {
        let usage = self.usage(path);
        self.current().usages.push(usage);
    }

    fn add_import(&mut self, path: &[&Ident], name: &Ident) {
        self.add_usage(path);
        let path = self.usage(path).path;
        self.current().imports.entry(name.to_string()).or_default().push(path);
    }

    fn add_use_tree(&mut self, prefix: &[&Ident], tree: &UseTree) {
        let with = |name| [prefix, &[name]].concat();
        match tree {
            UseTree::Path(path) => self.add_use_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) if name.ident == "self" => self.add_import(prefix, prefix[prefix.len() - 1]),
            UseTree::Name(name) => self.add_import(&with(&name.ident), &name.ident),
            UseTree::Rename(rename) => self.add_import(&with(&rename.ident), &rename.rename),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use_tree(prefix, tree)),
            UseTree::Glob(_) => {
                self.add_usage(prefix);
                let glob = self.usage(prefix);
                self.current().globs.push(glob);
            }
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_test_only(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.module.push(module.ident.to_string());
        self.current();
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            let folder: PathBuf = self.module.iter().collect();
            let has_folder = self.source.join(&folder).join("mod.rs").exists();
            self.read(if has_folder { folder.join("mod.rs") } else { folder.with_extension("rs") });
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is local, or has a `use` of its own.
        if path.segments.len() > 1 {
            self.add_usage(&path.segments.iter().map(|segment| &segment.ident).collect::<Vec<_>>());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if let Some(name) = call.path.get_ident() {
            let mut usage = self.usage(&[name]);
            usage.path[0].push('!');
            self.current().usages.push(usage);
        }
        visit::visit_macro(self, call);
    }

    /// `syn` leaves the insides of macros and attributes as tokens, so look there for `name::name`.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let tokens: Vec<TokenTree> = tokens.clone().into_iter().collect();
        let mut rest = tokens.as_slice();
        while let [first, after @ ..] = rest {
            rest = after;
            match first {
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Ident(name) => {
                    let mut path = vec![name];
                    while let [left, right, TokenTree::Ident(name), after @ ..] = rest
                        && is_colon(left)
                        && is_colon(right)
                    {
                        path.push(name);
                        rest = after;
                    }
                    if path.len() > 1 {
                        self.add_usage(&path);
                    }
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

fn is_colon(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':')
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.filter_map(|attribute| attribute.meta.require_list().ok()).any(|condition| {
        let condition = condition.tokens.to_string().replace(' ', "");
        condition == "test" || condition.starts_with("all(test,")
    })
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}
