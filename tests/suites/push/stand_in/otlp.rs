//! What an OTLP receiver takes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development::{ProfilesDictionary, Sample};
use prost::Message;

use super::Row;

pub fn rows(message: &[u8]) -> Result<Vec<Row>> {
    let request = ExportProfilesServiceRequest::decode(message)?;
    let mut tables = request.dictionary.context("no dictionary")?;
    // The Collector writes a missing value as an empty one.
    for attribute in &mut tables.attribute_table {
        attribute.value.take_if(|value| value.value.is_none());
    }
    let start_empty = starts_empty(&tables.mapping_table)
        && starts_empty(&tables.location_table)
        && starts_empty(&tables.function_table)
        && starts_empty(&tables.link_table)
        && starts_empty(&tables.string_table)
        && starts_empty(&tables.attribute_table)
        && starts_empty(&tables.stack_table);
    ensure!(start_empty, "a table does not start with the empty entry");

    let (mut rows, mut converted_bytes) = (Vec::new(), 0);
    for resource in request.resource_profiles {
        let mut shared = BTreeMap::new();
        for attribute in resource.resource.context("no resource")?.attributes {
            let value = text(&tables, attribute.value.as_ref())?;
            let key = attribute.key + at(&tables.string_table, attribute.key_strindex)?;
            ensure!(shared.insert(key, value).is_none(), "an attribute is repeated");
        }
        for profile in resource.scope_profiles.into_iter().flat_map(|scope| scope.profiles) {
            ensure!(profile.period_type.is_some(), "no period");
            let kind = profile.sample_type.context("no sample type")?;
            super::check_duration(
                at(&tables.string_table, kind.type_strindex)?,
                profile.duration_nano > 0,
            )?;
            ensure!(profile.samples.len() <= 16_000, "more than 16,000 samples");
            for sample in profile.samples {
                converted_bytes += bytes_in_pyroscope(&tables, &sample)?;
                let times = &sample.timestamps_unix_nano;
                let value = match sample.values[..] {
                    [value] if times.is_empty() => value,
                    [] if !times.is_empty() => times.len() as i64,
                    _ => bail!("a sample needs just one value, or else times"),
                };
                let window = profile.time_unix_nano..profile.time_unix_nano + profile.duration_nano;
                ensure!(times.iter().all(|time| window.contains(time)), "a time is out of bounds");
                let mut labels = shared.clone();
                for &index in &sample.attribute_indices {
                    let attribute = at(&tables.attribute_table, index)?;
                    let key = at(&tables.string_table, attribute.key_strindex)?;
                    labels.insert(key.clone(), text(&tables, attribute.value.as_ref())?);
                }
                ensure!(!labels.contains_key("trace.id"), "a trace would make a series");
                if sample.link_index != 0 {
                    let link = at(&tables.link_table, sample.link_index)?;
                    ensure!(
                        (link.trace_id.len(), link.span_id.len()) == (16, 8),
                        "a link is malformed"
                    );
                    labels.insert("trace_id".into(), hex::encode(&link.trace_id));
                    labels.insert("span_id".into(), hex::encode(&link.span_id));
                }
                rows.push(Row {
                    start: profile.time_unix_nano as i64,
                    sample_type: at(&tables.string_table, kind.type_strindex)?.clone(),
                    labels,
                    stack: stack(&tables, &sample)?,
                    value,
                });
            }
        }
    }
    ensure!(converted_bytes <= 2 << 20, "larger than Pyroscope's burst, once it is converted");
    Ok(rows)
}

/// At the least: Pyroscope gives each sample its own copy of the mappings in its stack.
fn bytes_in_pyroscope(tables: &ProfilesDictionary, sample: &Sample) -> Result<usize> {
    let stack = &at(&tables.stack_table, sample.stack_index)?.location_indices;
    ensure!(stack.len() <= 1000, "a leaf would be cut");
    let mappings = stack.iter().map(|&index| Ok(at(&tables.location_table, index)?.mapping_index));
    Ok(stack.len() + 30 * mappings.collect::<Result<BTreeSet<_>>>()?.len())
}

fn stack(tables: &ProfilesDictionary, sample: &Sample) -> Result<String> {
    let mut names = Vec::new();
    for &index in &at(&tables.stack_table, sample.stack_index)?.location_indices {
        let location = at(&tables.location_table, index)?;
        at(&tables.mapping_table, location.mapping_index)?;
        for line in &location.lines {
            let function = at(&tables.function_table, line.function_index)?;
            let in_parca = at(&tables.function_table, line.function_index - 1)?;
            ensure!(in_parca == function, "Parca 0.28 would show the function before this one");
            names.push(at(&tables.string_table, function.name_strindex)?.as_str());
        }
    }
    names.reverse();
    Ok(names.join(";"))
}

fn text(tables: &ProfilesDictionary, value: Option<&AnyValue>) -> Result<String> {
    match value.and_then(|value| value.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => Ok(text.clone()),
        Some(any_value::Value::IntValue(number)) => Ok(number.to_string()),
        Some(&any_value::Value::StringValueStrindex(index)) => {
            at(&tables.string_table, index).cloned()
        }
        other => bail!("the attribute {other:?} is neither text nor a number"),
    }
}

fn starts_empty<T: Default + PartialEq>(table: &[T]) -> bool {
    table.first() == Some(&T::default())
}

fn at<T>(table: &[T], index: i32) -> Result<&T> {
    table.get(index as usize).context("an index is out of range")
}
