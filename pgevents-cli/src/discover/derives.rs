//! Recognises `PgEvent` in a `#[derive(...)]`, under any path or `use ... as` name.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::{Attribute, Token, UseRename};

pub(super) const PG_EVENT: &str = "PgEvent";

/// Every `use ... as` in the project: the new names of each name, and the files that give them.
#[derive(Default)]
pub(super) struct Aliases(HashMap<String, Vec<(String, PathBuf)>>);

/// The other names of `PgEvent`, and the files that give each.
pub(super) struct Names(HashMap<String, HashSet<PathBuf>>);

impl Aliases {
    pub fn add(&mut self, rename: &UseRename, file: &Path) {
        let aliases = self.0.entry(rename.ident.to_string()).or_default();
        aliases.push((rename.rename.to_string(), file.to_owned()));
    }

    /// Follows the renames from `PgEvent`, through any number of re-exports.
    pub fn resolve(mut self) -> Names {
        let mut names = HashMap::<_, HashSet<_>>::new();
        let mut pending = vec![PG_EVENT.to_owned()];
        while let Some(name) = pending.pop() {
            for (alias, file) in self.0.remove(&name).unwrap_or_default() {
                names.entry(alias.clone()).or_default().insert(file);
                pending.push(alias);
            }
        }
        Names(names)
    }
}

impl Names {
    /// A name given in another file may mean some other derive here, so it counts only on a type
    /// that also looks like a row.
    pub fn derives_pg_event(&self, attrs: &[Attribute], file: &Path) -> bool {
        let derives = derives(attrs);
        let is_row = derives.iter().any(|name| name == "FromRow")
            || attrs.iter().any(|attr| attr.path().is_ident("pg_event"));
        derives.iter().any(|name| {
            let alias = self.0.get(name);
            name == PG_EVENT || alias.is_some_and(|files| is_row || files.contains(file))
        })
    }
}

/// The last segment of each derived path.
fn derives(attrs: &[Attribute]) -> Vec<String> {
    let paths = Punctuated::<syn::Path, Token![,]>::parse_terminated;
    (attrs.iter().filter(|attr| attr.path().is_ident("derive")))
        .filter_map(|attr| attr.parse_args_with(paths).ok())
        .flatten()
        .filter_map(|path| Some(path.segments.last()?.ident.to_string()))
        .collect()
}
