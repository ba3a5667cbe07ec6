//! `pgevents generate`, run as a user runs it.

mod apply;
mod discovery;
mod folders;
mod history;
mod project;
mod workspaces;
