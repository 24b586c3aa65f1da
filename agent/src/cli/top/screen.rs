//! What the keys do, and what the screen then shows.

use super::table::{List, Table, View};
use super::terminal::{Key, Line};
use crate::profile::Profile;
use crate::text::{printable, quantity};

const HELP: &str = "q quit  f/p/t lists  Enter in  Esc back  / filter  Space pause  s save  o order  e event  i idle";

/// The summary, the place, the table's heading and the last line.
const FIXED_LINES: usize = 4;

pub enum Request {
    Quit,
    Save,
}

#[derive(Default)]
pub struct Screen {
    profile: Profile,
    /// By name, which outlasts a refresh.
    sample_type: Option<String>,
    view: View,
    /// What Escape goes back to, each with the row that was selected.
    earlier: Vec<(View, Option<String>)>,
    /// It follows its row through the list. None stays at the top.
    selected: Option<String>,
    first_shown: usize,
    page: usize,
    is_typing: bool,
    pub is_paused: bool,
    /// In place of the help, until the next key.
    pub message: Option<String>,
}

impl Screen {
    pub fn new(list: List, sample_type: Option<String>) -> Self {
        Self { view: View { list, ..View::default() }, sample_type, ..Self::default() }
    }

    pub fn show(&mut self, profile: Profile) {
        self.profile = profile;
    }

    fn column(&self) -> Option<usize> {
        self.profile.choose_column(self.sample_type.as_deref()).ok()
    }

    fn table(&self) -> Table {
        self.view.table(&self.profile, self.column().unwrap_or(0))
    }

    /// None until there is a profile.
    pub fn selection(&self) -> Option<Profile> {
        Some(self.view.select(&self.profile, self.column()?))
    }

    fn position(&self, table: &Table) -> usize {
        table.rows.iter().position(|row| Some(&row.name) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn press(&mut self, key: Key) -> Option<Request> {
        self.message = None;
        let page = self.page.max(1) as isize;
        match (key, self.is_typing) {
            (Key::Interrupt, _) | (Key::Character('q'), false) => return Some(Request::Quit),
            (Key::Character('s'), false) => return Some(Request::Save),
            (Key::Character(typed), true) => self.view.filter.push(typed),
            (Key::Backspace, true) => drop(self.view.filter.pop()),
            (Key::Enter, true) => self.is_typing = false,
            (Key::Escape | Key::Backspace, _) => self.go_back(),
            (Key::Enter, _) => self.go_in(),
            (Key::Up | Key::Character('k'), _) => self.step(-1),
            (Key::Down | Key::Character('j'), _) => self.step(1),
            (Key::PageUp, _) => self.step(-page),
            (Key::PageDown, _) => self.step(page),
            (Key::Home, _) => self.selected = None,
            (Key::End, _) => self.step(isize::MAX),
            (Key::Character('/'), _) => self.is_typing = true,
            (Key::Character(' '), _) => self.is_paused ^= true,
            (Key::Character('o'), _) => self.view.sorts_by_total ^= true,
            (Key::Character('i'), _) => self.view.shows_idle ^= true,
            (Key::Character('e'), _) => self.next_type(),
            (Key::Character('f'), _) => self.start_from(List::Functions),
            (Key::Character('p'), _) => self.start_from(List::Processes),
            (Key::Character('t'), _) => self.start_from(List::Threads),
            (Key::Character(_), _) => {}
        }
        None
    }

    fn step(&mut self, rows: isize) {
        let table = self.table();
        let last = table.rows.len().saturating_sub(1);
        let row = table.rows.get(self.position(&table).saturating_add_signed(rows).min(last));
        self.selected = row.map(|row| row.name.clone());
    }

    fn start_from(&mut self, list: List) {
        self.view = View { list, within: None, filter: String::new(), ..self.view };
        (self.earlier, self.selected) = Default::default();
    }

    fn go_in(&mut self) {
        let table = self.table();
        let Some(name) = table.rows.get(self.position(&table)).map(|row| row.name.clone()) else {
            return;
        };
        self.earlier.push((self.view.clone(), Some(name.clone())));
        match std::mem::take(&mut self.view.list) {
            List::Functions | List::Callers(_) => self.view.list = List::Callers(name),
            owners => self.view.within = Some((owners, name)),
        }
        (self.view.filter, self.selected) = Default::default();
    }

    fn go_back(&mut self) {
        if self.is_typing || !self.view.filter.is_empty() {
            (self.is_typing, self.view.filter) = Default::default();
        } else if let Some(earlier) = self.earlier.pop() {
            (self.view, self.selected) = earlier;
        }
    }

    fn next_type(&mut self) {
        let names = Vec::from_iter(self.profile.type_names());
        self.sample_type = self.column().map(|column| names[(column + 1) % names.len()].to_owned());
    }

    /// The lines above the table.
    fn heading(&self, table: &Table) -> [String; 2] {
        let Some(column) = self.column() else { return ["Sampling…".into(), String::new()] };
        let (name, unit) = self.profile.type_of(column);
        let amount = |cost: i64| quantity(cost as f64, unit);
        let span = quantity(self.profile.duration_nanos as f64, "nanoseconds");
        let mut summary = format!("{name}: {} in {span}", amount(table.total));
        for (cost, what) in [
            (table.hidden, "waiting for work, not shown"),
            (self.profile.loss(column).lost, "lost"),
        ] {
            if cost != 0 {
                summary += &format!("; {} {what}", amount(cost));
            }
        }
        let View { list, within, filter, .. } = &self.view;
        let mut place = match list {
            List::Callers(function) => format!("Callers of {function}"),
            list => format!("{list:?}"),
        };
        place.extend(within.iter().map(|(_, owner)| format!(" in {owner}")));
        place.extend((!filter.is_empty()).then(|| format!(" with \"{filter}\"")));
        let pause = if self.is_paused { "PAUSED  " } else { "" };
        [format!("{pause}{summary}"), place].map(|line| printable(&line).into_owned())
    }

    /// For `--once`.
    pub fn text(&self, rows: usize) -> Vec<String> {
        let table = self.table();
        let [summary, _] = self.heading(&table);
        [vec![summary, String::new()], table.lines(0, rows)].concat()
    }

    pub fn lines(&mut self, height: usize) -> Vec<Line> {
        let table = self.table();
        let position = self.position(&table);
        self.page = height.saturating_sub(FIXED_LINES);
        self.first_shown =
            self.first_shown.max((position + 1).saturating_sub(self.page)).min(position);
        let mut lines =
            [self.heading(&table).to_vec(), table.lines(self.first_shown, self.page)].concat();
        lines.resize(height.saturating_sub(1), String::new());
        lines.push(match &self.message {
            Some(message) => printable(message).into_owned(),
            None if self.is_typing => format!("Filter: {}_", printable(&self.view.filter)),
            None => HELP.into(),
        });
        let marked =
            (!table.rows.is_empty()).then_some(FIXED_LINES - 1 + position - self.first_shown);
        let line = |(at, text)| Line { text, is_marked: Some(at) == marked };
        lines.into_iter().enumerate().map(line).collect()
    }
}
