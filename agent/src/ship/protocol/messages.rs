//! The protobuf messages that Pyroscope and Parca share.

/// A series label, which Pyroscope and Parca encode alike.
#[derive(prost::Message)]
pub struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// A pprof file, which they encode alike too.
#[derive(prost::Message)]
pub struct RawSample {
    #[prost(bytes, tag = "1")]
    pub raw_profile: Vec<u8>,
}

pub fn label_pairs(labels: &[(String, String)]) -> Vec<LabelPair> {
    labels.iter().cloned().map(|(name, value)| LabelPair { name, value }).collect()
}
