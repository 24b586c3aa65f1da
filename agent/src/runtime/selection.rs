//! Which runtimes' frames are read, as `--runtimes` and the configuration say it.

use std::str::FromStr;

use super::Runtime;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuntimeOptions {
    pub selection: Selection,
    /// Keeps the native frames that a runtime's frames otherwise take the place of.
    pub keeps_interpreter_frames: bool,
}

/// A bit for each runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Selection(u32);

impl Selection {
    pub const ALL: Self = Self(u32::MAX);
    pub const NONE: Self = Self(0);

    pub fn iter(self) -> impl Iterator<Item = Runtime> {
        Runtime::all().filter(move |&runtime| self.has(runtime))
    }

    pub fn has(self, runtime: Runtime) -> bool {
        self.0 & 1 << runtime.number() != 0
    }

    pub(super) fn with(self, runtime: Runtime) -> Self {
        Self(self.0 | 1 << runtime.number())
    }

    pub(super) fn without(self, runtime: Runtime) -> Self {
        Self(self.0 & !(1 << runtime.number()))
    }

    fn of_words<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let words: Vec<_> = words.map(|word| word.trim().to_ascii_lowercase()).collect();
        let add = |chosen: Self, word: &String| match word.as_str() {
            "all" => Some(Self::ALL),
            "none" if words.len() == 1 => Some(Self::NONE),
            name => Some(chosen.with(Runtime::all().find(|runtime| runtime.name() == name)?)),
        };
        words.iter().try_fold(Self::NONE, add).ok_or_else(|| {
            let names: Vec<_> = Runtime::all().map(Runtime::name).collect();
            format!("expected all, none alone, or some of: {}", names.join(", "))
        })
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self::ALL
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Self::of_words(list.split(','))
    }
}

impl TryFrom<Vec<String>> for Selection {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        Self::of_words(words.iter().map(String::as_str))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_names_in_any_case_and_refuses_what_it_cannot_do() {
        let names =
            |list: &str| list.parse().map(|it: Selection| it.iter().map(Runtime::name).collect());
        assert_eq!(names(" Python, python"), Ok(vec!["python"]));
        assert_eq!(names("NONE"), Ok(vec![]));
        assert_eq!("all".parse(), Ok(Selection::default()));
        for list in ["", "none,python", "cobol"] {
            assert!(names(list).is_err_and(|error| error.contains("python")), "{list}");
        }
    }
}
