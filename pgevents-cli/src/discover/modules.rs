//! Where the compiler looks for a module's file.

use std::path::{Path, PathBuf};

use syn::ext::IdentExt;
use syn::{Attribute, Expr, ExprLit, Ident, Lit};

use super::cfg;

/// The file being read, and where the modules declared at this point in it live.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub file: PathBuf,
    /// What `#[path]` is relative to.
    path_base: PathBuf,
    /// The directory of modules that have no `#[path]`.
    children: PathBuf,
}

impl Scope {
    /// A file whose modules are beside it: a crate root, a `mod.rs`, or one named by a path.
    pub fn root(file: PathBuf) -> Self {
        let directory = parent(&file).to_owned();
        Self {
            file,
            path_base: directory.clone(),
            children: directory,
        }
    }

    /// The file that `include!(path)` reads.
    pub fn included(&self, path: &str) -> Self {
        Self::root(parent(&self.file).join(path))
    }

    /// The inside of `mod name { ... }`.
    pub fn inline(&self, name: &Ident, attrs: &[Attribute]) -> Self {
        let directory = match paths(&cfg::expand(attrs)).first() {
            Some(path) => self.path_base.join(path),
            None => self.children.join(name.unraw().to_string()),
        };
        Self {
            file: self.file.clone(),
            path_base: directory.clone(),
            children: directory,
        }
    }

    /// The files that `mod name;` may stand for. With `cfg_attr`, builds can differ.
    pub fn external(&self, name: &Ident, attrs: &[Attribute]) -> Vec<Self> {
        let named = paths(&cfg::expand(attrs)).into_iter();
        let mut files: Vec<_> = named
            .map(|path| Self::root(self.path_base.join(path)))
            .collect();
        if paths(attrs).is_empty() {
            let directory = self.children.join(name.unraw().to_string());
            let flat = Self::root(directory.with_extension("rs"));
            let nested = Self::root(directory.join("mod.rs"));
            files.extend([
                Self {
                    children: directory,
                    ..flat
                },
                nested,
            ]);
        }
        files
    }
}

fn parent(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn paths(attrs: &[Attribute]) -> Vec<String> {
    let path = |attr: &Attribute| match &attr.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(path),
            ..
        }) => Some(path.value()),
        _ => None,
    };
    let attrs = attrs.iter().filter(|attr| attr.path().is_ident("path"));
    attrs.filter_map(path).collect()
}
