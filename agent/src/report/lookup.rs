//! The function that a user means by a part of its name.

use anyhow::{Result, bail};

use super::short_name::{short_name, without_arguments};
use crate::profile::ops::{Cost, Frames, NameId};
use crate::text::printable;

const CANDIDATES_LISTED: usize = 10;

/// Tries the whole name, the name as tables show it, the name without its scope and parameters,
/// and then any part of it.
pub fn find_function(frames: &Frames, costs: &[Cost], asked: &str) -> Result<NameId> {
    if let Some(id) = frames.id(asked) {
        return Ok(id);
    }
    let asked = asked.trim();
    let lower = asked.to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &|name| name == asked,
        &|name| short_name(name) == asked,
        &|name| is_last_part(&without_arguments(name), asked),
        &|name| name.to_lowercase().contains(&lower),
    ];
    for test in tests {
        let is_match =
            |&id: &NameId| costs[id as usize] != Cost::default() && test(frames.name(id));
        let mut found: Vec<_> = (0..costs.len() as NameId).filter(is_match).collect();
        match found[..] {
            [] => continue,
            [only] => return Ok(only),
            _ => found.sort_by_key(|&id| std::cmp::Reverse(costs[id as usize].total)),
        }
        let line = |&id: &NameId| format!("\n  {}", printable(frames.name(id)));
        let names: String = found.iter().take(CANDIDATES_LISTED).map(line).collect();
        bail!(
            "{} functions match {asked:?}; give more of the name. The costliest:{names}",
            found.len()
        );
    }
    bail!("no function with samples matches {asked:?}; `rootward report` lists them")
}

fn is_last_part(name: &str, part: &str) -> bool {
    name.match_indices(part).any(|(start, _)| {
        let (before, after) = (&name[..start], &name[start + part.len()..]);
        (before.is_empty() || before.ends_with([':', '.', '/', ' ']))
            && (after.is_empty() || after.starts_with(['(', '<', '[']) || after.starts_with("::<"))
            && !after.trim_start_matches("::").contains([':', '.'])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_without_its_scope_and_parameters() {
        for name in ["app::parse", "main.(*T).parse", "ns::parse(int) const", "a::parse::<u8>"] {
            assert!(is_last_part(name, "parse"), "{name}");
        }
        for name in
            ["app::parse_all", "reparse", "parse::{{closure}}", "main.parse.func1", "parse<…>::f"]
        {
            assert!(!is_last_part(name, "parse"), "{name}");
        }
    }
}
