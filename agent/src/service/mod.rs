//! `rootward agent`: the pipeline, cut into windows for ever, with what a service needs around it.
//!
//! The main thread keeps time and takes orders (`agent`). A second names and stores closed windows
//! (`writer`), so that neither a large binary nor a slow disk delays a cut. A third serves `http`.

mod backlog;
mod history;
mod rules;
mod state;
mod systemd;
