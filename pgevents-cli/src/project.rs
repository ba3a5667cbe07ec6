//! The Cargo packages that a command works on, and the source files they start from.

use std::collections::BTreeSet;
use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use cargo_metadata::{DependencyKind, MetadataCommand, Package, Target};

/// The options that pick packages.
///
/// With none, it picks the packages in and below the nearest `Cargo.toml`'s directory, and the
/// libraries of the workspace members that those depend on.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Package selection", about = None, long_about = None)]
pub struct Selection {
    /// Read only this package (can be repeated)
    #[arg(short, long, value_name = "NAME", conflicts_with = "workspace")]
    pub package: Vec<String>,

    /// Read every package of the workspace
    #[arg(long)]
    pub workspace: bool,

    /// The project's Cargo.toml [default: the nearest one]
    #[arg(long, value_name = "FILE")]
    pub manifest_path: Option<PathBuf>,
}

/// The selected packages of a crate or workspace.
#[derive(Debug)]
pub struct Project {
    root: PathBuf,
    packages: Vec<Package>,
    /// Members that `packages` depend on. Only their libraries are part of the project.
    dependencies: Vec<Package>,
}

impl Project {
    /// Asks Cargo for the workspace's members. Nothing is compiled or downloaded.
    ///
    /// # Errors
    ///
    /// If there is no readable `Cargo.toml`, or a named package is not a member.
    pub fn locate(selection: &Selection) -> Result<Self> {
        let manifest = match &selection.manifest_path {
            Some(manifest) => path::absolute(manifest)?,
            None => nearest_manifest()?,
        };
        let metadata = MetadataCommand::new()
            .manifest_path(&manifest)
            .no_deps()
            .exec();
        let context = || format!("cannot load {}", shown(&manifest));
        let members = metadata.with_context(context)?.packages;
        let root = manifest.parent().with_context(context)?.canonicalize()?;
        check_names(&selection.package, &members)?;
        let by_name = !selection.package.is_empty();
        let (packages, mut others): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| {
            if by_name {
                return selection.package.contains(&member.name);
            }
            let directory = directory(member).canonicalize();
            selection.workspace || directory.is_ok_and(|directory| directory.starts_with(&root))
        });
        if by_name {
            others.clear();
        }
        Ok(Self {
            root,
            dependencies: dependencies(&packages, others),
            packages,
        })
    }

    /// The directory of the `Cargo.toml`, where `sqlx.toml` and `migrations` are looked for.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The names of the selected packages.
    pub fn package_names(&self) -> Vec<&str> {
        self.packages
            .iter()
            .map(|package| package.name.as_str())
            .collect()
    }

    /// The directories of the selected packages.
    pub fn package_directories(&self) -> impl Iterator<Item = &Path> {
        self.packages.iter().map(directory)
    }

    /// The root file of each library, binary and example. Tests and benchmarks are left out.
    pub fn crate_roots(&self) -> BTreeSet<&Path> {
        let own = self.packages.iter().flat_map(|package| &package.targets);
        let used = self
            .dependencies
            .iter()
            .flat_map(|package| &package.targets);
        own.filter(|target| is_library(target) || target.is_bin() || target.is_example())
            .chain(used.filter(|target| is_library(target)))
            .map(|target| target.src_path.as_std_path())
            .collect()
    }
}

fn nearest_manifest() -> Result<PathBuf> {
    let here = env::current_dir()?;
    let mut manifests = here
        .ancestors()
        .map(|directory| directory.join("Cargo.toml"));
    manifests
        .find(|manifest| manifest.is_file())
        .with_context(|| {
            format!(
                "there is no Cargo.toml in or above {}; run this in your crate, \
             or pass `--manifest-path <FILE>`",
                here.display()
            )
        })
}

fn check_names(wanted: &[String], members: &[Package]) -> Result<()> {
    let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
    match wanted.iter().find(|name| !names.contains(&name.as_str())) {
        Some(name) => Err(anyhow!(
            "the workspace has no package {name:?}; choose from {}",
            names.join(", ")
        )),
        None => Ok(()),
    }
}

/// Those of `candidates` that `packages` depend on, directly or through one another.
fn dependencies(packages: &[Package], candidates: Vec<Package>) -> Vec<Package> {
    let needed: BTreeSet<_> = (packages.iter().flat_map(|package| &package.dependencies))
        .filter(|dependency| dependency.kind == DependencyKind::Normal)
        .filter_map(|dependency| Some(dependency.path.as_ref()?.as_std_path()))
        .collect();
    let is_needed = |candidate: &Package| needed.contains(directory(candidate));
    let (mut direct, rest): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_needed);
    if !direct.is_empty() {
        direct.extend(dependencies(&direct, rest));
    }
    direct
}

fn directory(package: &Package) -> &Path {
    let manifest = package.manifest_path.as_std_path();
    manifest.parent().unwrap_or(manifest)
}

fn is_library(target: &Target) -> bool {
    target.is_lib()
        || target.is_rlib()
        || target.is_dylib()
        || target.is_cdylib()
        || target.is_staticlib()
}

/// A path for a message: relative to the current directory if it is inside it.
pub(crate) fn shown(path: &Path) -> String {
    let here = env::current_dir().unwrap_or_default();
    path.strip_prefix(here)
        .unwrap_or(path)
        .display()
        .to_string()
}
