//! The flags that say what a trial or a rehearsal may change.

use std::path::PathBuf;

use crate::protection::{Protection, Wishes};

#[derive(clap::Args)]
#[command(next_help_heading = "Protection")]
pub(crate) struct ProtectionFlags {
    /// How the script is kept from your files [default: overlay, or else landlock]
    #[arg(long, value_name = "HOW")]
    protect: Option<Protection>,

    /// Keep the files that the script adds to this folder, such as a data set that it downloads. May be repeated
    #[arg(long, value_name = "FOLDER")]
    keep: Vec<PathBuf>,

    /// Send every request to this server, even one that could change something there. May be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = host)]
    allow_host: Vec<String>,
}

impl ProtectionFlags {
    pub(crate) fn wishes(&self) -> Wishes<'_> {
        Wishes { protection: self.protect, kept: &self.keep, allowed_hosts: &self.allow_host }
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let host = text.trim().to_lowercase();
    let port = host.rsplit_once(':').map(|(_, port)| port).filter(|_| !host.ends_with(']'));
    if port.is_some_and(|port| port.parse::<u16>().is_err()) {
        return Err("give a host's name, with a port from 1 to 65535 or none, such as localhost:8000");
    }
    if host.is_empty() || host.contains(['/', '@', ' ', '*']) {
        return Err("give a host's name alone, such as api.example.com or localhost:8000");
    }
    Ok(host)
}
