//! Text for people: names made harmless, and quantities in handy units.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use crate::profile::contract::THOUSANDTHS;

/// Escapes what could steer a terminal, reorder its text or break an XML file.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_harmful) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_harmful(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// What a server has said. It may quote our request back, and may send anything at all.
pub fn for_log(message: &str, secrets: &[String]) -> String {
    const MOST_CHARS: usize = 400;
    // Hiding every `1` of a message would hide nothing worth having.
    let mut secrets = Vec::from_iter(secrets.iter().filter(|secret| secret.len() > 3));
    // One secret may hold another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let message =
        secrets.into_iter().fold(message.to_owned(), |it, secret| it.replace(secret, "[hidden]"));
    let spaced = |letter: char| if letter.is_control() { ' ' } else { letter };
    printable(&String::from_iter(message.chars().take(MOST_CHARS).map(spaced))).into()
}

/// A value with three digits or so, such as `1.25 s`, `48.0 MiB` or `312`.
pub fn quantity(value: f64, unit: &str) -> String {
    const TIME: &[(f64, &str)] = &[(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")];
    const SIZE: &[(f64, &str)] =
        &[(1073741824.0, "GiB"), (1048576.0, "MiB"), (1024.0, "KiB"), (1.0, "B")];
    let (value, steps) = match unit {
        _ if value == 0.0 => return "0".to_owned(),
        "nanoseconds" => (value, TIME),
        "microseconds" => (value * 1e3, TIME),
        "milliseconds" => (value * 1e6, TIME),
        "seconds" => (value * 1e9, TIME),
        "bytes" => (value, SIZE),
        THOUSANDTHS => return quantity(value / 1e3, "count"),
        _ if value.fract() == 0.0 && unit != "cores" => return format!("{value}"),
        _ => return three_digits(value),
    };
    match steps.iter().find(|(size, _)| value.abs() >= *size && *size > 1.0) {
        Some((size, name)) => format!("{} {name}", three_digits(value / size)),
        None => format!("{value:.0} {}", steps[steps.len() - 1].1),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn percent(part: i64, whole: i64) -> String {
    format!("{:.1}%", if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 })
}

/// A cost and its share as two cells of a table, which are blank for no cost.
pub fn cost_cells(cost: i64, whole: i64, unit: &str) -> [String; 2] {
    if cost == 0 { Default::default() } else { [quantity(cost as f64, unit), percent(cost, whole)] }
}

/// Writes rows whose last cell is free text, and whose others are set flush right.
pub fn write_table(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let header = header.iter().map(|&cell| cell.to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len() - 1).filter_map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}  "));
        let line = cells.collect::<String>() + &row[widths.len()];
        writeln!(out, "{}", printable(line.trim_end()))?;
    }
    Ok(())
}

/// Says how many rows `-n` cut from a list.
pub fn write_left_out(count: usize, out: &mut dyn Write) -> io::Result<()> {
    if count == 0 { Ok(()) } else { writeln!(out, "and {count} more; -n 0 lists all") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_terminal_controls_and_keeps_other_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(printable("<Vec<é> as \"T\">::名前"), "<Vec<é> as \"T\">::名前");
    }

    #[test]
    fn a_secret_is_hidden_whole_also_if_it_is_long_or_holds_another() {
        let token = "prod_".to_owned() + &"9f".repeat(500);
        let message = format!("no prod for\nBearer {token}!");
        assert_eq!(for_log(&message, &["prod".into(), token]), "no [hidden] for Bearer [hidden]!");
    }

    #[test]
    fn picks_a_unit_for_each_value() {
        assert_eq!(quantity(1.254e9, "nanoseconds"), "1.25 s");
        assert_eq!(quantity(-48e3, "microseconds"), "-48.0 ms");
        assert_eq!(quantity(7.0, "nanoseconds"), "7 ns");
        assert_eq!(quantity(3.0 * 1048576.0, "bytes"), "3.00 MiB");
        assert_eq!(quantity(123456.0, "count"), "123456");
        assert_eq!(quantity(1500.0, THOUSANDTHS), "1.50");
        assert_eq!(quantity(0.01234, "cores"), "0.0123");
    }
}
