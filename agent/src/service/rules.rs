//! Which processes the agent keeps.

use serde::Deserialize;
use wildmatch::WildMatch;

/// What a rule can look at. A label that does not apply to the process is empty.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub process: &'a str,
    pub build_id: &'a str,
    pub systemd_unit: &'a str,
    pub container_id: &'a str,
    pub pod_uid: &'a str,
}

/// A `[[keep]]` or `[[drop]]` table. It matches a process if all of its patterns do.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Patterns")]
pub struct Rule(Patterns);

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Patterns {
    process: Option<Pattern>,
    build_id: Option<Pattern>,
    systemd_unit: Option<Pattern>,
    container_id: Option<Pattern>,
    pod_uid: Option<Pattern>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Pattern(WildMatch);

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let pattern = (!text.is_empty()).then(|| Self(WildMatch::new(&text)));
        pattern.ok_or("an empty pattern would match no process")
    }
}

impl TryFrom<Patterns> for Rule {
    type Error = &'static str;

    fn try_from(patterns: Patterns) -> Result<Self, Self::Error> {
        if patterns == Patterns::default() {
            return Err(
                "a rule needs one of process, build_id, systemd_unit, container_id and pod_uid",
            );
        }
        Ok(Self(patterns))
    }
}

impl Rule {
    fn matches(&self, subject: Subject) -> bool {
        let Patterns { process, build_id, systemd_unit, container_id, pod_uid } = &self.0;
        [
            (process, subject.process),
            (build_id, subject.build_id),
            (systemd_unit, subject.systemd_unit),
            (container_id, subject.container_id),
            (pod_uid, subject.pod_uid),
        ]
        .into_iter()
        // `container_id = "*"` means any container, so a missing label matches no pattern.
        .all(|(pattern, value)| {
            pattern.as_ref().is_none_or(|wanted| !value.is_empty() && wanted.0.matches(value))
        })
    }
}

/// The order of rules never matters: `drop` wins, and no `keep` at all keeps everything.
pub fn admit(keep: &[Rule], drop: &[Rule], subject: Subject) -> bool {
    let any = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(subject));
    (keep.is_empty() || any(keep)) && !any(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(tables: &[&str]) -> Vec<Rule> {
        tables.iter().map(|table| toml::from_str(table).unwrap()).collect()
    }

    fn process(name: &str) -> Subject<'_> {
        Subject { process: name, ..Subject::default() }
    }

    #[test]
    fn drop_wins_over_keep() {
        let (keep, drop) =
            (rules(&["process = 'php*'", "process = 'nginx'"]), rules(&["process = 'php-cl?'"]));
        let admitted = ["php-fpm", "nginx", "php-cli", "nginx2"]
            .map(|name| admit(&keep, &drop, process(name)));
        assert_eq!(admitted, [true, true, false, false]);
    }

    #[test]
    fn all_patterns_of_a_rule_must_match() {
        let drop = rules(&["process = 'sh'\nsystemd_unit = 'cron.*'"]);
        assert!(admit(&[], &drop, process("sh")));
        assert!(!admit(&[], &drop, Subject { systemd_unit: "cron.service", ..process("sh") }));
    }

    #[test]
    fn a_star_does_not_match_a_missing_label() {
        let keep = rules(&["container_id = '*'"]);
        assert!(!admit(&keep, &[], process("sshd")));
        assert!(admit(&keep, &[], Subject { container_id: "4f1c", ..process("sshd") }));
    }
}
