//! Where the value of each label in [`crate::profile::label`] comes from.

use std::borrow::Cow;
use std::ffi::CStr;

use super::wait::Wait;
use crate::process::ProcessInfo;
use crate::profile::{LabelsId, Profile, label};
use crate::runtime::Runtime;
use crate::trace::Span;

/// What labels tell the samples of one process apart by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadContext {
    pub tid: u32,
    pub name: [u8; 16],
    pub wait: Option<Wait>,
    pub runtime: Option<Runtime>,
    pub span: Option<Span>,
}

#[derive(Clone, Copy)]
pub struct LabelSources<'a> {
    pub process: &'a ProcessInfo,
    pub thread: &'a ThreadContext,
    /// The value of the label `stack`.
    pub stack: &'static str,
}

/// Empty text, like the number 0, means that the label does not apply.
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Number(u32),
}

impl<'a> LabelSources<'a> {
    pub fn value(self, key: &str) -> Value<'a> {
        let Self { process, thread, stack } = self;
        let text = |text: &'a str| Value::Text(text.into());
        match key {
            // A process that was gone before we could ask has only its thread's name.
            label::PROCESS if process.name.is_empty() => Value::Text(thread_name(&thread.name)),
            label::PROCESS => text(&process.name),
            label::EXE => text(&process.exe),
            label::COMMAND => text(&process.command),
            label::CGROUP => text(&process.placement.cgroup),
            label::PPID => Value::Number(process.parent),
            label::BUILD_ID => text(&process.build_id),
            label::SYSTEMD_UNIT => text(&process.placement.systemd_unit),
            label::CONTAINER_ID => text(&process.placement.container_id),
            label::POD_UID => text(&process.placement.pod_uid),
            label::CONTAINER => text(&process.placement.container_name),
            // See `kubernetes`.
            label::NAMESPACE | label::WORKLOAD | label::POD => text(""),
            label::RUNTIME => text(thread.runtime.map_or("", Runtime::name)),
            label::TRACE_ID => Value::Text(thread.span.as_ref().map_or("".into(), Span::trace_id)),
            label::SPAN_ID => Value::Text(thread.span.as_ref().map_or("".into(), Span::span_id)),
            label::STACK => text(stack),
            label::WAIT => text(thread.wait.map_or("", |wait| wait.kind)),
            // It follows from the names of the frames; see `idle.rs`.
            label::IDLE => text(""),
            label::SYSCALL => {
                text(thread.wait.and_then(|it| it.syscall).map_or("", |it| it.name()))
            }
            label::PID => Value::Number(process.pid),
            label::TID => Value::Number(thread.tid),
            label::THREAD => Value::Text(thread_name(&thread.name)),
            _ => unreachable!("the label {key} has no source"),
        }
    }

    pub fn add_to(self, profile: &mut Profile) -> LabelsId {
        let applying = label::sampled().filter_map(|spec| match self.value(spec.key) {
            Value::Text(text) => (!text.is_empty()).then(|| profile.text_label(spec.key, &text)),
            Value::Number(0) => None,
            Value::Number(number) => Some(profile.number_label(spec.key, number.into())),
        });
        let mut labels: Vec<_> = applying.collect();
        let service = self.process.service.get();
        labels.extend(service.map(|name| profile.text_label(label::SERVICE_NAME, name)));
        profile.labels.intern(&labels)
    }
}

pub fn thread_name(name: &[u8; 16]) -> Cow<'_, str> {
    CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_has_a_source_of_its_type() {
        let (process, thread) = Default::default();
        let sources = LabelSources { process: &process, thread: &thread, stack: "" };
        for spec in label::sampled() {
            let is_number = matches!(sources.value(spec.key), Value::Number(_));
            assert_eq!(is_number, spec.is_number, "{}", spec.key);
        }
    }
}
