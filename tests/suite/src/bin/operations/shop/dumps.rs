//! The ways to copy a database with `pg_dump`.

use anyhow::Result;
use tempfile::TempDir;

use super::site::run;
use super::{Cluster, Shop, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    Plain,
    Custom,
    /// With two jobs on each side.
    Directory,
    SingleTransaction,
    /// Into the database that was dumped, whose sessions stay open.
    Clean,
    /// Into a database of the same name.
    Create,
    /// Loaded by the owner, who is no superuser.
    NoOwner,
    NoAcl,
    Inserts,
    NoUnloggedTableData,
    SchemaThenData,
    /// One run of `pg_restore` for each section.
    Sections,
}

impl Method {
    /// The options of `pg_dump`. Without a format, it writes a script for psql.
    fn dump_options(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &[],
            Self::Directory => &["--format=directory", "--jobs=2"],
            Self::NoAcl => &["--no-acl"],
            Self::Inserts => &["--column-inserts"],
            Self::NoUnloggedTableData => &["--no-unlogged-table-data"],
            _ => &["--format=custom"],
        }
    }

    /// The options of each run of `pg_restore`. There is none for a script.
    fn restore_options(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Plain | Self::NoAcl | Self::Inserts | Self::NoUnloggedTableData => &[],
            Self::Custom => &[&[]],
            Self::Directory => &[&["--jobs=2"]],
            Self::SingleTransaction => &[&["--single-transaction"]],
            Self::Clean => &[&["--clean", "--if-exists"]],
            Self::Create => &[&["--create"]],
            Self::NoOwner => &[&["--no-owner"]],
            Self::SchemaThenData => &[&["--schema-only"], &["--data-only", "--disable-triggers"]],
            Self::Sections => &[
                &["--section=pre-data"],
                &["--section=data"],
                &["--section=post-data"],
            ],
        }
    }
}

/// What `pg_dump` wrote, removed on drop.
pub struct Dump(TempDir);

impl Dump {
    fn take(site: &Site, options: &[&str]) -> Result<Self> {
        let dump = Self(tempfile::tempdir()?);
        let mut pg_dump = site.superuser.tool("pg_dump")?;
        run(pg_dump
            .args(options)
            .args(["--no-sync", "--file=dump"])
            .current_dir(&dump.0))?;
        Ok(dump)
    }

    fn load(&self, site: &Site, method: Method) -> Result<()> {
        let login = match method {
            Method::Create => site.cluster.superuser(),
            Method::NoOwner => site.owner_login()?,
            _ => site.superuser.clone(),
        };
        if method.restore_options().is_empty() {
            let options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=dump"];
            return run(login.tool("psql")?.args(options).current_dir(&self.0));
        }
        for &options in method.restore_options() {
            let mut pg_restore = login.tool("pg_restore")?;
            pg_restore.args(["--exit-on-error", "--dbname", login.database_name()]);
            run(pg_restore.args(options).arg("dump").current_dir(&self.0))?;
        }
        Ok(())
    }
}

impl Site {
    /// Loads a dump of the schema alone into a new database.
    pub async fn copy_schema(&self, to: &Cluster) -> Result<Site> {
        let copy = Site::empty(to).await?;
        Dump::take(self, &["--schema-only"])?.load(&copy, Method::Plain)?;
        Ok(copy)
    }
}

impl Shop {
    /// Moves the shop by a dump, and drops the database that it leaves.
    pub async fn dump_and_restore(&mut self, method: Method, to: &Cluster) -> Result<()> {
        let dump = Dump::take(&self.site, method.dump_options())?;
        self.restore(&dump, method, to).await
    }

    /// Restores a dump that lacks the latest writes and acknowledgements.
    pub async fn go_back_to_dump(&mut self, method: Method, to: &Cluster) -> Result<()> {
        let dump = Dump::take(&self.site, method.dump_options())?;
        self.do_work_that_will_be_lost().await?;
        self.restore(&dump, method, to).await
    }

    async fn restore(&mut self, dump: &Dump, method: Method, to: &Cluster) -> Result<()> {
        if method != Method::Clean {
            self.site.drop_database().await?;
            self.site = match method {
                Method::Create => Site::existing(to, self.site.name())?,
                _ => Site::empty(to).await?,
            };
        }
        dump.load(&self.site, method)?;
        self.arrive().await?;
        if method == Method::NoAcl {
            self.write_order().await?;
            self.mend().await?;
        }
        Ok(())
    }
}
