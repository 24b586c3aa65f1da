//! A place in a unit's source.

#[derive(Clone, Copy, Default)]
pub struct Place {
    /// A number in the unit's line table.
    pub file: Option<u64>,
    pub line: u32,
    pub column: u32,
}
