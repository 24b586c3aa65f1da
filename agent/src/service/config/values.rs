//! Values that are checked in the same way in a flag, a variable and the file.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use humantime::format_duration;
use serde::Deserialize;

use crate::limits::service::INTERVAL;
use crate::profile::counted::EventChoice;
use crate::ship::LabelName;

/// The length of a window.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "toml::Value")]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(number) = text.trim().parse::<f64>() {
            return Err(format!("add a unit, such as \"{number}s\""));
        }
        let (least, most) = (format_duration(*INTERVAL.start()), format_duration(*INTERVAL.end()));
        let interval =
            humantime::parse_duration(text).ok().filter(|interval| INTERVAL.contains(interval));
        interval
            .map(Self)
            .ok_or_else(|| format!("expected a time from {least} to {most}, such as \"10s\""))
    }
}

impl TryFrom<toml::Value> for Interval {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

/// Where the HTTP server listens.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub enum Listen {
    Off,
    On(SocketAddr),
}

impl Default for Listen {
    fn default() -> Self {
        Self::On((Ipv4Addr::LOCALHOST, 7411).into())
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let address = match text.rsplit_once(':') {
            None if text == "off" => return Ok(Self::Off),
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text,
        };
        address
            .parse()
            .map(Self::On)
            .map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7411, or `off`")
    }
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// At least one.
#[derive(Deserialize)]
#[serde(try_from = "Vec<EventChoice>")]
pub struct Events(pub Vec<EventChoice>);

impl TryFrom<Vec<EventChoice>> for Events {
    type Error = &'static str;

    fn try_from(events: Vec<EventChoice>) -> Result<Self, Self::Error> {
        (!events.is_empty())
            .then_some(Self(events))
            .ok_or("expected some of cpu, wait, sched, memory and alloc")
    }
}

/// Not the empty path, which a template with a missing value leaves.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Folder(pub PathBuf);

impl TryFrom<String> for Folder {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (!text.is_empty()).then(|| Self(text.into())).ok_or("expected the path of a folder")
    }
}

/// One folder, or a list of at least one.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Folders(pub Vec<PathBuf>);

impl TryFrom<toml::Value> for Folders {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let path =
            |item: &toml::Value| item.as_str().filter(|it| !it.is_empty()).map(PathBuf::from);
        let paths: Option<Vec<_>> = items.iter().map(path).collect();
        let paths = paths.filter(|paths| !paths.is_empty());
        paths.map(Self).ok_or("expected the path of a folder, or a list of them")
    }
}

/// A key of `[labels]`. Every other table refuses a setting that was added below it by mistake.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct LabelKey(pub LabelName);

impl TryFrom<String> for LabelKey {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if ["interval", "cgroup", "state_dir"].contains(&name.as_str()) {
            return Err(format!("`{name}` is a setting, and must stand above the first table"));
        }
        Ok(Self(name.try_into()?))
    }
}

/// A whole number from 1 to `MOST`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "i64")]
pub struct Count<const MOST: u32>(pub u32);

impl<const MOST: u32> TryFrom<i64> for Count<MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let number = u32::try_from(number).ok().filter(|number| (1..=MOST).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from 1 to {MOST}"))
    }
}

impl<const MOST: u32> FromStr for Count<MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().unwrap_or(0i64).try_into()
    }
}
