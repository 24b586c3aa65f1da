//! `rootward view`.

mod chart;
mod history;
mod server;

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use self::history::ServedHistory;
use super::input::{History, InputArgs};
use super::output::PageArgs;
use crate::profile::ops::check_labels_exist;
use crate::report::page;

#[derive(clap::Args)]
pub struct Args {
    /// A profile, a folder of them, or the agent's state folder
    #[arg(default_value = "rootward.pb.gz")]
    input: PathBuf,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// The sample type to show first, such as cpu or off_cpu
    #[arg(long = "type", value_name = "NAME")]
    sample_type: Option<String>,
    /// Start each stack of the flame graph with this label, such as process or thread (repeatable)
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    root_by: Vec<String>,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    selection: InputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port} (choose another with --port)"))?;
    let shown = PathBuf::from(super::input::name_of(&args.input));
    let name = shown.file_name().unwrap_or(shown.as_os_str());
    let options = args.page.options(name.to_string_lossy().into(), &args.root_by);
    let asked = args.sample_type;
    let routes = if let Some(history) = History::at(&args.input) {
        let selection = args.selection.by_dates_of(&history);
        server::of_history(ServedHistory::new(args.input, selection, asked, options)?)
    } else {
        let profile = args.selection.read(&args.input)?;
        let profile = profile.for_report(asked.as_deref())?;
        check_labels_exist(&args.root_by, &[&profile])?;
        let column = asked.map(|name| profile.choose_column(Some(&name))).transpose()?;
        let mut html = Vec::new();
        page::write(&profile, &page::Options { column, ..options }, &mut html)?;
        server::of_page(html)
    };
    let token = crate::service::random_token()?;
    writeln!(io::stdout(), "http://{}/{token}/", listener.local_addr()?)?;
    eprintln!("rootward: open this address, which lets in whoever has it. Ctrl-C stops serving");
    server::serve(listener, token, routes)?;
    Ok(ExitCode::SUCCESS)
}
