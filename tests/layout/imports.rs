//! Reads a crate's source, and tells which file uses what another defines. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// The parts of a path such as `crate::store::Folder`.
type Parts = Vec<String>;

/// The modules of a crate, by their paths below its root.
pub struct Source(BTreeMap<Parts, Module>);

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What `use` brings in, by the name that it gets here.
    brought_in: BTreeMap<String, Parts>,
    /// The modules that `use …::*` opens.
    opened: Vec<Parts>,
    /// Every path in the code and in private imports. A re-export only passes a name on, so it is not here.
    mentioned: Vec<Parts>,
    /// The types that get methods of their own here.
    extended: Vec<String>,
}

impl Source {
    pub fn read(root: &Path) -> Self {
        let mut source = Self(BTreeMap::new());
        source.add_file(root, Parts::new(), "lib.rs".to_owned());
        source
    }

    /// For each file and each other file that it uses, the names that it takes from there.
    pub fn imports(&self) -> BTreeMap<(&str, &str), BTreeSet<String>> {
        let mut imports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (place, module) in &self.0 {
            for path in &module.mentioned {
                if let Some((home, Some(name))) = self.resolve(place, path)
                    && self.0[&home].file != module.file
                {
                    imports.entry((&*module.file, &*self.0[&home].file)).or_default().insert(name);
                }
            }
        }
        imports
    }

    pub fn methods_away_from_their_type(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (place, module) in &self.0 {
            for name in &module.extended {
                if let Some((home, _)) = self.look_up(place, name)
                    && self.0[&home].file != module.file
                {
                    found.push(format!(
                        "{} has methods of {name}, which is in {}",
                        module.file, self.0[&home].file
                    ));
                }
            }
        }
        found
    }

    /// The module that a path leads to, and the item in it, if it names one. `None` outside the crate.
    fn resolve(&self, from: &Parts, path: &[String]) -> Option<(Parts, Option<String>)> {
        let mut place = from.clone();
        for part in path {
            match part.as_str() {
                "crate" => place.clear(),
                "super" => drop(place.pop()),
                "self" => {}
                name => match self.look_up(&place, name)? {
                    (module, None) => place = module,
                    item => return Some(item),
                },
            }
        }
        Some((place, None))
    }

    fn look_up(&self, place: &Parts, name: &str) -> Option<(Parts, Option<String>)> {
        let module = &self.0[place];
        let child = [&place[..], &[name.to_owned()]].concat();
        if self.0.contains_key(&child) {
            return Some((child, None));
        }
        if module.defined.contains(name) {
            return Some((place.clone(), Some(name.to_owned())));
        }
        match module.brought_in.get(name) {
            // As in `use regex::regex`, which names another crate.
            Some(path) if path[0] == name => None,
            Some(path) => self.resolve(place, path),
            None => module.opened.iter().filter(|path| path[0] != name).find_map(|path| {
                let (opened, None) = self.resolve(place, path)? else { return None };
                self.0[&opened].defined.contains(name).then(|| (opened, Some(name.to_owned())))
            }),
        }
    }

    fn add_file(&mut self, root: &Path, place: Parts, file: String) {
        let text = std::fs::read_to_string(root.join(&file)).unwrap();
        self.add_module(root, place, file, syn::parse_file(&text).unwrap().items);
    }

    fn add_module(&mut self, root: &Path, place: Parts, file: String, items: Vec<Item>) {
        let mut module = Module { file: file.clone(), ..Module::default() };
        for item in items.into_iter().filter(|item| !is_for_tests(item)) {
            match item {
                Item::Mod(child) => {
                    let place = [&place[..], &[child.ident.to_string()]].concat();
                    match child.content {
                        Some((_, items)) => self.add_module(root, place, file.clone(), items),
                        None => {
                            let file = file_of(root, &place, &child.attrs);
                            self.add_file(root, place, file);
                        }
                    }
                }
                Item::Use(import) => {
                    let is_private = matches!(import.vis, syn::Visibility::Inherited);
                    module.add_import(Parts::new(), &import.tree, is_private);
                }
                item => module.add_item(&item),
            }
        }
        self.0.insert(place, module);
    }
}

impl Module {
    fn add_import(&mut self, mut path: Parts, tree: &UseTree, is_private: bool) {
        let (last, name) = match tree {
            UseTree::Path(part) => {
                path.push(part.ident.to_string());
                return self.add_import(path, &part.tree, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_import(path.clone(), tree, is_private));
            }
            UseTree::Glob(_) => return self.opened.push(path),
            UseTree::Name(last) if last.ident == "self" => (&last.ident, path.last().unwrap().clone()),
            UseTree::Name(last) => (&last.ident, last.ident.to_string()),
            UseTree::Rename(last) => (&last.ident, last.rename.to_string()),
        };
        path.push(last.to_string());
        if is_private {
            self.mentioned.push(path.clone());
        }
        self.brought_in.insert(name, path);
    }

    fn add_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Macro(item) => item.ident.as_ref(),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        if let Item::Impl(methods) = item
            && methods.trait_.is_none()
            && let syn::Type::Path(owner) = &*methods.self_ty
        {
            self.extended.extend(owner.path.segments.last().map(|last| last.ident.to_string()));
        }
        self.add_paths(item.to_token_stream());
    }

    /// Reads tokens and not syntax, so that it sees into macros.
    fn add_paths(&mut self, tokens: TokenStream) {
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation == "::" => {
                    self.mentioned.last_mut().into_iter().for_each(|path| path.push(name.to_string()));
                }
                // A field or a method.
                TokenTree::Ident(_) if punctuation == "." || punctuation == "?." => {}
                TokenTree::Ident(name) => self.mentioned.push(vec![name.to_string()]),
                TokenTree::Group(group) => self.add_paths(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
    }
}

fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(|attribute| *attribute == syn::parse_quote!(#[cfg(test)]))
}

/// A module that has a file for each system is read as it is on Unix.
fn file_of(root: &Path, place: &Parts, attributes: &[syn::Attribute]) -> String {
    for attribute in attributes {
        let text = attribute.to_token_stream().to_string();
        if let Some((_, rest)) = text.split_once("(unix , path = \"") {
            return format!("{}/{}", place[..place.len() - 1].join("/"), rest.split('"').next().unwrap());
        }
    }
    let file = format!("{}.rs", place.join("/"));
    if root.join(&file).exists() { file } else { format!("{}/mod.rs", place.join("/")) }
}
