//! Profiles as OTLP export requests.
