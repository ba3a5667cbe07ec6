//! The settings in `sqlx.toml` that name the database, and say where and how migrations are written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pgevents_migrate::plan::{Numbering, Style};
use serde::Deserialize;

use crate::project::shown;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SqlxConfig {
    common: Common,
    migrate: Migrate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Common {
    // sqlx refuses the second spelling; ignoring it here would pick another database.
    #[serde(alias = "database_url_var")]
    database_url_var: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Migrate {
    // sqlx refuses the second spelling; ignoring it here would start a stray folder.
    #[serde(alias = "migrations_dir")]
    migrations_dir: Option<PathBuf>,
    defaults: Defaults,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Defaults {
    migration_type: MigrationType,
    migration_versioning: Versioning,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MigrationType {
    #[default]
    Inferred,
    Simple,
    Reversible,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Versioning {
    #[default]
    Inferred,
    Timestamp,
    Sequential,
}

impl SqlxConfig {
    /// Reads `file`, or else the `sqlx.toml` in `directory` if there is one.
    pub fn load(directory: &Path, file: Option<&Path>) -> Result<Self> {
        let beside = directory.join("sqlx.toml");
        let Some(path) = file.or(beside.exists().then_some(&beside)) else {
            return Ok(Self::default());
        };
        let context = || format!("cannot read {}", shown(path));
        let text = fs::read_to_string(path).with_context(context)?;
        let config: Self = toml::from_str(&text).with_context(context)?;
        ensure!(
            config.migrations_dir() != Some(Path::new("")),
            "`migrations-dir` is empty in {}; name a folder, or remove the line",
            shown(path)
        );
        Ok(config)
    }

    /// The environment variable that holds the database's URL.
    pub fn database_url_var(&self) -> &str {
        let chosen = self.common.database_url_var.as_deref();
        chosen.unwrap_or("DATABASE_URL")
    }

    /// The migrations folder, relative to the project's root.
    pub fn migrations_dir(&self) -> Option<&Path> {
        self.migrate.migrations_dir.as_deref()
    }

    pub fn style(&self) -> Style {
        let defaults = &self.migrate.defaults;
        Style {
            numbering: match defaults.migration_versioning {
                Versioning::Inferred => None,
                Versioning::Timestamp => Some(Numbering::Timestamp),
                Versioning::Sequential => Some(Numbering::Sequential),
            },
            reversible: match defaults.migration_type {
                MigrationType::Inferred => None,
                MigrationType::Simple => Some(false),
                MigrationType::Reversible => Some(true),
            },
        }
    }
}
