//! The flags that say what a trial or a rehearsal may change.

use std::path::PathBuf;

use crate::process::protection::{Options, Protection};

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProtectionFlag {
    /// The script writes to an overlay that is then discarded
    Overlay,
    /// The kernel refuses every change, and the script writes to temporary copies
    Landlock,
    /// The script really changes and removes files; use a copy of your project
    None,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Protection")]
pub(crate) struct ProtectionFlags {
    /// How your files are protected from the script [default: overlay, or else landlock]
    #[arg(long, value_name = "HOW")]
    protect: Option<ProtectionFlag>,

    /// Keep the files that the script adds to this folder, such as a data set that it downloads. May be repeated
    #[arg(long, value_name = "FOLDER")]
    keep: Vec<PathBuf>,

    /// Let every request through to this server, even one that changes something there. May be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = host)]
    allow_host: Vec<String>,
}

impl ProtectionFlags {
    pub(crate) fn options(&self) -> Options {
        let protection = self.protect.map(|flag| match flag {
            ProtectionFlag::Overlay => Protection::Overlay,
            ProtectionFlag::Landlock => Protection::Landlock,
            ProtectionFlag::None => Protection::None,
        });
        Options { protection, kept: self.keep.clone(), allowed_hosts: self.allow_host.clone() }
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let host = text.trim().to_lowercase();
    let port = host.rsplit_once(':').map(|(_, port)| port);
    let is_bare_ipv6 = host.ends_with(']');
    if !is_bare_ipv6 && port.is_some_and(|port| port.parse::<u16>().is_err()) {
        return Err("give a host's name, with a port from 1 to 65535 or none, such as localhost:8000");
    }
    if host.is_empty() || host.contains(['/', '@', ' ', '*']) {
        return Err("give a host's name alone, such as api.example.com or localhost:8000");
    }
    Ok(host)
}
