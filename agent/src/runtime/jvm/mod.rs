//! HotSpot. The native walkers leave its frames, with a note on each, and this names them.

mod budget;
mod compressed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod library;
mod methods;
mod names;
mod pushed;
mod scopes;
mod structs;
mod stubs;
mod tracker;
mod unloading;

use self::library::Exports;
pub use self::tracker::Jvms;
use super::Spec;
use super::build::{Build, Role, Roles, Unsupported, layout_words};
use crate::binary::Binary;
use crate::binary::lookup::Symbols;
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "jvm",
    command: "java",
    needs_jit_walker: true,
    kind: FrameKind::Jvm,
    marker_symbol: "gHotSpotVMStructs",
    marker_section: None,
    global_lock: "lock",
    describe,
    walker: None,
};

/// The layouts are filled in when the library is loaded, so the file only tells where they will be.
fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let exports = Exports::of(symbols).ok_or_else(|| Unsupported("without its tables".into()))?;
    Ok(Build {
        layout: layout_words(&exports),
        signature: Default::default(),
        roles: Roles::of(binary, symbols, &["libjvm"], |_| Role::Other),
        global_lock: 0..0,
    })
}
