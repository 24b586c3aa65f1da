//! The flags that name collectors and labels.
//!
//! Values that may hold a secret are parsed here and not by clap, whose errors quote them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::ValueHint::FilePath;

use crate::ship::{self, Client, Destination, LabelName, LabelValue, Labeling, PushedLabel};

const LABELS_VARIABLE: &str = "ROOTWARD_LABELS";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Pushing")]
pub struct PushArgs {
    /// Send profiles to a collector; KIND is pyroscope, parca, otlp-grpc or otlp-http (repeatable)
    #[arg(
        long,
        value_name = "KIND=URL",
        env = "ROOTWARD_PUSH",
        hide_env_values = true,
        value_delimiter = ' '
    )]
    push: Vec<String>,
    /// Trust only the CA certificates in this PEM file
    #[arg(long, value_name = "FILE", value_hint = FilePath, requires = "push", env = "ROOTWARD_PUSH_CA_FILE")]
    push_ca_file: Option<PathBuf>,
    /// Show the client certificate in this PEM file
    #[arg(long, value_name = "FILE", value_hint = FilePath, requires = "push", env = "ROOTWARD_PUSH_CERT_FILE")]
    push_cert_file: Option<PathBuf>,
    /// The client certificate's key, unless it is in the same file
    #[arg(long, value_name = "FILE", value_hint = FilePath, requires = "push", env = "ROOTWARD_PUSH_KEY_FILE")]
    push_key_file: Option<PathBuf>,
    /// Send the bearer token in this file
    #[arg(long, value_name = "FILE", value_hint = FilePath, requires = "push", env = "ROOTWARD_PUSH_TOKEN_FILE")]
    push_token_file: Option<PathBuf>,
    /// Log in as this user, with basic authentication
    #[arg(long, value_name = "NAME", requires = "push", env = "ROOTWARD_PUSH_USER")]
    push_user: Option<String>,
    /// The file with that user's password
    #[arg(long, value_name = "FILE", value_hint = FilePath, requires = "push", env = "ROOTWARD_PUSH_PASSWORD_FILE")]
    push_password_file: Option<PathBuf>,
    /// Send this tenant as X-Scope-OrgID
    #[arg(long, value_name = "ID", requires = "push", env = "ROOTWARD_PUSH_TENANT")]
    push_tenant: Option<String>,
    /// Send an extra header (repeatable)
    #[arg(long, value_name = "NAME=VALUE", requires = "push")]
    push_header: Vec<String>,
}

impl PushArgs {
    pub fn destinations(&self) -> Result<Vec<Destination>> {
        let header = |text: &String| {
            let (name, value) =
                text.split_once(['=', ':']).context("--push-header: expected NAME=VALUE")?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let headers: BTreeMap<_, _> = self.push_header.iter().map(header).collect::<Result<_>>()?;
        let destination = |text: &String| {
            let args = self.clone();
            Ok(Destination {
                ca_file: args.push_ca_file,
                cert_file: args.push_cert_file,
                key_file: args.push_key_file,
                token_file: args.push_token_file,
                user: args.push_user,
                password_file: args.push_password_file,
                tenant: args.push_tenant,
                headers: headers.clone(),
                ..text.parse().map_err(|problem| anyhow!("--push: {problem}"))?
            })
        };
        self.push.iter().filter(|text| !text.is_empty()).map(destination).collect()
    }

    pub fn clients(&self) -> Result<Vec<Arc<Client>>> {
        ship::clients(self.destinations()?)?.collect()
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Labels")]
pub struct LabelArgs {
    /// Put a label on every sample (repeatable) [env: ROOTWARD_LABELS, with commas between]
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(LabelName, LabelValue)>,
    /// Which of the sampler's labels are pushed [default: all but pid, ppid, cgroup, command, tid and thread]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', env = "ROOTWARD_PUSH_LABELS")]
    pub push_labels: Option<Vec<PushedLabel>>,
}

impl LabelArgs {
    pub fn fixed(&self) -> Result<BTreeMap<LabelName, LabelValue>> {
        let variable = std::env::var(LABELS_VARIABLE).unwrap_or_default();
        let listed = variable.split(',').map(str::trim).filter(|text| !text.is_empty());
        let listed = listed
            .map(|text| label(text).map_err(|problem| anyhow!("{LABELS_VARIABLE}: {problem}")));
        listed.chain(self.labels.iter().cloned().map(Ok)).collect()
    }

    pub fn labeling(&self) -> Result<Labeling> {
        Labeling::new(self.fixed()?, self.push_labels.as_deref())
    }
}

fn label(text: &str) -> Result<(LabelName, LabelValue), String> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((name.trim().to_owned().try_into()?, value.to_owned().try_into()?))
}

/// Ends the program as clap does when a flag is wrong.
pub fn or_usage_error<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| {
        eprintln!("rootward: {error:#}");
        std::process::exit(2)
    })
}
