//! What Pyroscope and Parca take, with their default limits.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use prost::Message;
use rootward_tests::Profile;

use super::{Row, inflate};

type Labels = BTreeMap<String, String>;

pub fn pyroscope(message: &[u8]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for series in PushRequest::decode(message)?.series {
        let labels = series_labels(series.labels)?;
        ensure!(labels.contains_key("service_name"), "no service_name");
        for sample in series.samples {
            let plain = inflate(&sample.raw_profile)?;
            ensure!(plain.len() <= 2 << 20, "larger than the burst of 2 MiB");
            let mut profile = Profile::decode(&plain);
            let stacks = &profile.raw.sample;
            ensure!(stacks.len() <= 16_000, "more than 16,000 samples");
            ensure!(stacks.iter().all(|it| it.location_id.len() <= 1000), "a leaf would be cut");
            let mut of_samples = stacks.iter().flat_map(|sample| &sample.label);
            ensure!(of_samples.all(|label| label.str != 0), "a numeric label would be lost");
            for sample in &mut profile.samples {
                sample.labels.extend(labels.clone());
                ensure!(sample.labels.len() <= 30, "more than 30 labels");
            }
            rows.extend(rows_of(profile)?);
        }
    }
    Ok(rows)
}

pub fn parca(message: &[u8]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for series in WriteRawRequest::decode(message)?.series {
        let labels = series_labels(series.labels.context("no label set")?.labels)?;
        for sample in series.samples {
            let mut profile = Profile::decode(&sample.raw_profile);
            let raw = &profile.raw;
            let are_in_order = raw.mapping.iter().zip(1..).all(|(row, id)| row.id == id)
                && raw.location.iter().zip(1..).all(|(row, id)| row.id == id)
                && raw.function.iter().zip(1..).all(|(row, id)| row.id == id);
            ensure!(are_in_order, "an id is not its position plus one");
            // It keeps no label of a sample.
            profile.samples.iter_mut().for_each(|sample| sample.labels.clone_from(&labels));
            rows.extend(rows_of(profile)?);
        }
    }
    Ok(rows)
}

fn series_labels(pairs: Vec<Pair>) -> Result<Labels> {
    let mut labels = Labels::new();
    for Pair { name, value } in pairs {
        ensure!(is_name(&name) && value.len() <= 2048, "the label {name} is not valid");
        ensure!(name != "trace_id" && name != "span_id", "{name} would make a series");
        ensure!(labels.insert(name, value).is_none(), "a label is repeated");
    }
    ensure!(labels.contains_key("__name__"), "no __name__");
    Ok(labels)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn rows_of(profile: Profile) -> Result<Vec<Row>> {
    let Profile { raw, samples, sample_types } = profile;
    ensure!(raw.time_nanos > 0, "no time");
    sample_types
        .iter()
        .try_for_each(|(name, _)| super::check_duration(name, raw.duration_nanos > 0))?;
    ensure!(raw.period > 0 && raw.period_type.is_some(), "no period");
    ensure!(raw.location.iter().all(|it| !it.line.is_empty()), "a frame has no name");
    ensure!(sample_types.iter().all(|(name, _)| is_name(name)), "a sample type is not valid");
    let rows = samples.iter().flat_map(|sample| {
        sample_types.iter().zip(&sample.values).map(|((name, _), &value)| Row {
            start: raw.time_nanos,
            sample_type: name.clone(),
            labels: sample.labels.clone(),
            stack: sample.names().join(";"),
            value,
        })
    });
    Ok(rows.filter(|row| row.value != 0).collect())
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<PushSeries>,
}

#[derive(Message)]
struct PushSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct WriteRawRequest {
    #[prost(message, repeated, tag = "2")]
    series: Vec<RawSeries>,
}

#[derive(Message)]
struct RawSeries {
    #[prost(message, optional, tag = "1")]
    labels: Option<LabelSet>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Pair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}
