//! Finds a project's `#[derive(PgEvent)]` structs by parsing its source.
//!
//! The search follows `mod` and `include!` from each crate root, as the compiler does. It does
//! not expand macros, and warns about those that may hide a struct. Code that only tests compile
//! is left out; code behind any other `cfg` is read, since some build may need its triggers.

mod cfg;
mod derives;
mod location;
mod macros;
mod modules;
mod walk;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, bail};
use pgevents_migrate::Definition;
use pgevents_migrate::parse::EventBinding;

use crate::project::Project;
pub use location::Location;
use walk::Candidate;

/// What [`discover`] found.
#[derive(Debug)]
pub struct Discovery {
    /// One for each stream name, in the order of those names.
    pub streams: Vec<Stream>,
    /// Places where the source may say more than could be read, each with what to do about it.
    pub warnings: Vec<String>,
}

/// A stream and the first struct that defines it.
#[derive(Debug)]
pub struct Stream {
    /// What the stream captures.
    pub definition: Definition,
    /// The struct's name.
    pub type_name: String,
    /// Where the struct is.
    pub location: Location,
}

/// Finds the streams that the project's structs define.
///
/// # Errors
///
/// If a source file cannot be read or parsed, a struct's attributes are wrong, or two structs
/// give one stream different definitions.
pub fn discover(project: &Project) -> Result<Discovery> {
    let source = walk::read(project.crate_roots())?;
    let names = source.aliases.resolve();
    let mut warnings = source.warnings;
    let mut streams = BTreeMap::new();
    for candidate in source.candidates {
        if names.derives_pg_event(&candidate.input.attrs, &candidate.location.file) {
            add(&mut streams, stream(&candidate)?)?;
            warnings.extend(
                candidate
                    .conditional
                    .then(|| conditional_warning(&candidate)),
            );
        }
    }
    Ok(Discovery {
        streams: streams.into_values().collect(),
        warnings,
    })
}

fn stream(
    Candidate {
        input, location, ..
    }: &Candidate,
) -> Result<Stream> {
    let binding = EventBinding::parse(input);
    Ok(Stream {
        definition: binding
            .map_err(|error| location::error(&location.file, &error))?
            .definition,
        type_name: input.ident.to_string(),
        location: location.clone(),
    })
}

fn add(streams: &mut BTreeMap<String, Stream>, new: Stream) -> Result<()> {
    match streams.entry(new.definition.stream.clone()) {
        Entry::Vacant(entry) => drop(entry.insert(new)),
        Entry::Occupied(entry) if entry.get().definition == new.definition => {}
        Entry::Occupied(entry) => bail!(
            "`{}` ({}) and `{}` ({}) define the stream {:?} differently; \
             give one its own stream with `#[pg_event(name = \"...\")]`",
            entry.get().type_name,
            entry.get().location,
            new.type_name,
            new.location,
            entry.key(),
        ),
    }
    Ok(())
}

fn conditional_warning(
    Candidate {
        input, location, ..
    }: &Candidate,
) -> String {
    format!(
        "{location}: `{}` has a field behind `cfg`, and its migration captures that field; \
         a build without it defines another stream, so give that build a struct of its own",
        input.ident
    )
}
