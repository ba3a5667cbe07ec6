//! Works out the files that a sqlx migrations folder lacks.
//!
//! The folder is the only state: the files generated earlier are replayed to learn what a
//! migrated database holds. Files are only ever added, since sqlx refuses a changed checksum.
//!
//! ```no_run
//! use pgevents_migrate::plan::{Folder, Request, Style};
//!
//! # let definitions = Vec::new();
//! let folder = Folder::read("migrations")?;
//! let plan = folder.plan(&Request { definitions, ..Request::default() });
//! folder.append(&plan.steps, Style::default(), std::time::SystemTime::now())?;
//! # Ok::<(), pgevents_migrate::plan::Error>(())
//! ```

mod error;
mod folder;
mod history;
mod numbering;
mod step;

pub use error::Error;
pub use folder::{Folder, Style};
pub use history::{Plan, Request};
pub use numbering::Numbering;
pub use step::Step;
