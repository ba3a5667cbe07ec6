//! Reads every source file that a set of crate roots reaches.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::{fs, mem};

use anyhow::{Context, Result, anyhow};
use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{
    Attribute, DeriveInput, Fields, ImplItemFn, Item, ItemMacro, ItemMod, ItemStruct, LitStr,
    StmtMacro, UseRename,
};

use super::cfg::{self, Holds};
use super::derives::Aliases;
use super::location::{self, Location};
use super::macros;
use super::modules::Scope;
use crate::project::shown;

/// What the files hold. Which derives are `PgEvent` is known only once all are read.
#[derive(Default)]
pub(super) struct Source {
    pub candidates: Vec<Candidate>,
    pub aliases: Aliases,
    pub warnings: Vec<String>,
}

/// A struct with a derive, as that derive would be given it.
pub(super) struct Candidate {
    pub input: DeriveInput,
    pub location: Location,
    /// Whether it has a field that only some builds compile.
    pub conditional: bool,
}

pub(super) fn read<'a>(roots: impl IntoIterator<Item = &'a Path>) -> Result<Source> {
    let mut source = Source::default();
    let mut pending: VecDeque<_> = roots
        .into_iter()
        .map(|root| Scope::root(root.into()))
        .collect();
    let mut seen = HashSet::new();
    while let Some(scope) = pending.pop_front() {
        let context = || format!("cannot read {}", shown(&scope.file));
        if !seen.insert(scope.file.canonicalize().with_context(context)?) {
            continue;
        }
        // The compiler reads CRLF as LF, also inside string literals.
        let text = fs::read_to_string(&scope.file)
            .with_context(context)?
            .replace("\r\n", "\n");
        let file = syn::parse_file(&text).map_err(|error| {
            let error = location::error(&scope.file, &error);
            anyhow!("{error}; run `cargo check` and fix the syntax first")
        })?;
        if cfg::compiled(&file.attrs) != Holds::Never {
            Walker {
                scope,
                source: &mut source,
                pending: &mut pending,
            }
            .visit_file(&file);
        }
    }
    Ok(source)
}

struct Walker<'a> {
    scope: Scope,
    source: &'a mut Source,
    pending: &'a mut VecDeque<Scope>,
}

impl Walker<'_> {
    fn warn(&mut self, span: Span, message: &str) {
        let location = Location::new(&self.scope.file, span);
        self.source.warnings.push(format!("{location}: {message}"));
    }

    /// Queues those of the files that exist. A build script may be yet to write the others.
    fn follow(&mut self, files: Vec<Scope>, span: Span) {
        let (found, missing): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|scope| scope.file.is_file());
        if found.is_empty() {
            let missing: Vec<_> = missing.iter().map(|scope| shown(&scope.file)).collect();
            let missing = missing.join(" or ");
            self.warn(
                span,
                &format!("there is no {missing}, so its structs get no migration"),
            );
        }
        self.pending.extend(found);
    }

    fn look_into(&mut self, call: &syn::Macro) {
        let span = call.path.span();
        if let (true, Ok(path)) = (call.path.is_ident("include"), call.parse_body::<LitStr>()) {
            self.follow(vec![self.scope.included(&path.value())], span);
        } else if let Some(hidden) = macros::hidden(call.tokens.clone()) {
            let message = format!(
                "macros are not expanded, and this one holds {hidden}; move it out of the macro, \
                 or copy each such struct's `TRIGGER_SQL` into a migration"
            );
            self.warn(span, &message);
        }
    }
}

impl<'ast> Visit<'ast> for Walker<'_> {
    fn visit_item(&mut self, item: &'ast Item) {
        if cfg::compiled(attributes(item)) != Holds::Never {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, item: &'ast ImplItemFn) {
        if cfg::compiled(&item.attrs) != Holds::Never {
            visit::visit_impl_item_fn(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &'ast ItemMod) {
        if item.content.is_some() {
            let inner = self.scope.inline(&item.ident, &item.attrs);
            let outer = mem::replace(&mut self.scope, inner);
            visit::visit_item_mod(self, item);
            self.scope = outer;
        } else {
            self.follow(
                self.scope.external(&item.ident, &item.attrs),
                item.ident.span(),
            );
        }
    }

    fn visit_item_struct(&mut self, item: &'ast ItemStruct) {
        let attrs = cfg::expand(&item.attrs);
        if attrs.iter().any(|attr| attr.path().is_ident("derive")) {
            let mut item = ItemStruct {
                attrs,
                ..item.clone()
            };
            let conditional = configure(&mut item.fields);
            let location = Location::new(&self.scope.file, item.ident.span());
            self.source.candidates.push(Candidate {
                input: item.into(),
                location,
                conditional,
            });
        }
    }

    fn visit_item_macro(&mut self, item: &'ast ItemMacro) {
        self.look_into(&item.mac);
    }

    fn visit_stmt_macro(&mut self, statement: &'ast StmtMacro) {
        // Here `include!` reads an expression, which does not parse as a file.
        if !statement.mac.path.is_ident("include") {
            self.look_into(&statement.mac);
        }
    }

    fn visit_use_rename(&mut self, rename: &'ast UseRename) {
        self.source.aliases.add(rename, &self.scope.file);
    }
}

/// Applies `cfg` and `cfg_attr` to the fields, and tells whether builds can differ in them.
fn configure(fields: &mut Fields) -> bool {
    let Fields::Named(fields) = fields else {
        return false;
    };
    let mut conditional = false;
    for mut field in mem::take(&mut fields.named) {
        field.attrs = cfg::expand(&field.attrs);
        let compiled = cfg::compiled(&field.attrs);
        conditional |= compiled == Holds::Sometimes;
        fields
            .named
            .extend((compiled != Holds::Never).then_some(field));
    }
    conditional
}

/// The attributes of the items that can hold a struct or name a derive.
fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}
