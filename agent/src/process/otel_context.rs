//! OpenTelemetry's process context: a mapping in which an SDK publishes the process's resource.

use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use rootward_ebpf::PAGE_BYTES;

use super::change::MappedFile;
use super::system::System;
use crate::clock;
use crate::limits::sampling::{MAX_OTEL_CONTEXT_BYTES, MAX_SERVICE_NAME_BYTES};

const MAPPING_NAMES: [&str; 3] = ["/memfd:OTEL_CTX", "[anon_shmem:OTEL_CTX]", "[anon:OTEL_CTX]"];
/// The kernel reports only mappings of code, so we look, ever more seldom as the process ages.
const MIN_AGE: Duration = Duration::from_millis(20);
const PAUSE_BY_AGE: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    version: u32,
    payload_bytes: u32,
    /// Zero while it is being changed.
    published_at: u64,
    payload: u64,
}

#[derive(Message)]
struct ProcessContext {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
}

pub fn is_context(mapped: &MappedFile) -> bool {
    MAPPING_NAMES.iter().any(|name| mapped.path.as_os_str().as_bytes().starts_with(name.as_bytes()))
}

pub struct ContextWatch {
    started: SystemTime,
    next_look: u64,
    pub is_published: bool,
    /// Earlier samples of the open window share it, and so get a name that is found after them.
    pub service: Arc<OnceLock<String>>,
}

impl ContextWatch {
    pub fn new(started: SystemTime) -> Self {
        Self { started, next_look: 0, is_published: false, service: Arc::default() }
    }

    /// If so, it counts as done.
    pub fn is_look_due(&mut self, time: u64) -> bool {
        if time < self.next_look {
            return false;
        }
        let age = clock::to_date(time).duration_since(self.started).unwrap_or_default();
        let pause = age.saturating_mul(PAUSE_BY_AGE).min(MAX_PAUSE);
        self.next_look = time.saturating_add(pause.as_nanos() as u64);
        age >= MIN_AGE
    }

    pub fn put_off(&mut self, time: u64) {
        self.next_look = time.saturating_add(clock::SECOND);
    }

    /// Returns whether the process has changed its service's name.
    pub fn look(&mut self, pid: u32, system: &dyn System) -> bool {
        let context = system.otel_context(pid).and_then(|address| read(pid, address, system));
        self.is_published |= context.is_some();
        let Some(name) = context.and_then(service_name) else { return false };
        let has_changed = *self.service.get_or_init(|| name.clone()) != name;
        if has_changed {
            self.service = Arc::new(name.into());
        }
        has_changed
    }
}

fn read(pid: u32, address: u64, system: &dyn System) -> Option<ProcessContext> {
    let read_header = || {
        let page = system.page(pid, address)?;
        Some(bytemuck::pod_read_unaligned::<Header>(&page[..size_of::<Header>()]))
    };
    let header = read_header().filter(|it| it.signature == *b"OTEL_CTX" && it.version == 2)?;
    let length = Some(header.payload_bytes).filter(|&it| it <= MAX_OTEL_CONTEXT_BYTES)?;
    let (skipped, end) = (header.payload % PAGE_BYTES, header.payload.checked_add(length.into())?);
    let pages = (header.payload - skipped..end).step_by(PAGE_BYTES as usize);
    let pages: Vec<_> = pages.map(|start| system.page(pid, start)).collect::<Option<_>>()?;
    let payload = pages.as_flattened().get(skipped as usize..)?.get(..length as usize)?;
    let is_settled = header.published_at != 0 && read_header()?.published_at == header.published_at;
    is_settled.then(|| ProcessContext::decode(payload).ok())?
}

fn service_name(context: ProcessContext) -> Option<String> {
    let attribute = context.resource?.attributes.into_iter().find(|it| it.key == "service.name")?;
    let Value::StringValue(mut name) = attribute.value?.value? else { return None };
    name.truncate(name.floor_char_boundary(MAX_SERVICE_NAME_BYTES));
    // That is what an SDK says when it was told nothing.
    (!name.is_empty() && !name.starts_with("unknown_service")).then_some(name)
}
