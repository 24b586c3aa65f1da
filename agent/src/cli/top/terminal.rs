//! The terminal as a screen of lines and a source of keys.

use std::io::{self, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, OptionalActions, Termios};

/// The alternate screen, with no cursor and no wrapping of lines.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Character(char),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Escape,
    Backspace,
    /// Ctrl-C, or the end of the input.
    Interrupt,
}

pub struct Line {
    /// Printable.
    pub text: String,
    pub is_marked: bool,
}

/// It is as it was found once this is dropped.
pub struct Terminal {
    modes: Termios,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let terminal = Self { modes: termios::tcgetattr(io::stdin())? };
        let mut raw = terminal.modes.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        send(ENTER).map(|()| terminal)
    }

    /// Columns and rows. A serial line may not know them.
    pub fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    pub fn draw(&self, lines: &[Line]) -> io::Result<()> {
        let (width, height) = self.size();
        let line = |(row, Line { text, is_marked }): (usize, &Line)| {
            let text = console::truncate_str(text, width, "…");
            let rest = " ".repeat(width.saturating_sub(console::measure_text_width(&text)));
            format!("\x1b[{row};1H\x1b[{}m{text}{rest}", if *is_marked { 7 } else { 0 })
        };
        send(&String::from_iter((1..=height).zip(lines).map(line)))
    }

    /// Those that come within `timeout`.
    pub fn keys(&self, timeout: Duration) -> Vec<Key> {
        let (input, mut bytes) = (io::stdin(), [0; 1024]);
        let timeout = Timespec::try_from(timeout).ok();
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], timeout.as_ref()) != Ok(1) {
            return Vec::new();
        }
        match rustix::io::read(&input, &mut bytes) {
            Ok(count @ 1..) => parse(&String::from_utf8_lossy(&bytes[..count])),
            _ => vec![Key::Interrupt],
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = send(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.modes);
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

fn parse(mut input: &str) -> Vec<Key> {
    let mut keys = Vec::new();
    while let Some(first) = input.chars().next() {
        if let Some(rest) = input.strip_prefix("\x1b[").or(input.strip_prefix("\x1bO")) {
            let end = rest.find(|it| ('@'..='~').contains(&it)).map_or(rest.len(), |at| at + 1);
            keys.extend(match &rest[..end] {
                "A" => Some(Key::Up),
                "B" => Some(Key::Down),
                "C" => Some(Key::Enter),
                "D" => Some(Key::Escape),
                "5~" => Some(Key::PageUp),
                "6~" => Some(Key::PageDown),
                "H" | "1~" => Some(Key::Home),
                "F" | "4~" => Some(Key::End),
                _ => None,
            });
            input = &rest[end..];
            continue;
        }
        keys.extend(match first {
            '\r' | '\n' => Some(Key::Enter),
            '\x1b' => Some(Key::Escape),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\x03' => Some(Key::Interrupt),
            _ => (!first.is_control()).then_some(Key::Character(first)),
        });
        input = &input[first.len_utf8()..];
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    #[test]
    fn an_unknown_sequence_types_nothing() {
        let keys = [Character('é'), Down, Up, PageDown, Character('q'), Enter, Escape];
        assert_eq!(parse("é\x1b[B\x1bOA\x1b[6~\x1b[1;5Qq\r\x1b"), keys);
    }
}
