//! A runtime's table of offsets, as `cargo xtask runtime-tables` writes it: for each version a line
//! with its name, and then `FIELD=NUMBER` for each field that it has. `FIELD=@NUMBER` says where the
//! binary itself publishes the value.

#[derive(Clone, Copy)]
pub struct Row(&'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Fixed(u64),
    PublishedAt(u64),
}

impl Row {
    pub fn find(table: &'static str, version: &str) -> Option<Self> {
        let mut rows = table.lines().filter_map(|line| line.split_once(' '));
        rows.find(|&(name, _)| name == version).map(|(_, fields)| Self(fields))
    }

    /// Where rows are named `SERIES.PATCH`, and each holds until the next.
    pub fn for_release(table: &'static str, series: &str, patch: u32) -> Option<Self> {
        let first_patch = |name: &str| name.strip_prefix(series)?.strip_prefix('.')?.parse().ok();
        let mut rows = table.lines().filter_map(|line| line.split_once(' '));
        let row =
            rows.rfind(|(name, _)| first_patch(name).is_some_and(|first: u32| first <= patch));
        row.map(|(_, fields)| Self(fields))
    }

    pub fn fixed(self, field: &str) -> Option<u64> {
        match self.get(field)? {
            Value::Fixed(value) => Some(value),
            Value::PublishedAt(_) => None,
        }
    }

    pub fn get(self, field: &str) -> Option<Value> {
        let value =
            self.0.split(' ').find_map(|pair| pair.strip_prefix(field)?.strip_prefix('='))?;
        match value.strip_prefix('@') {
            Some(place) => place.parse().ok().map(Value::PublishedAt),
            None => value.parse().ok().map(Value::Fixed),
        }
    }
}
