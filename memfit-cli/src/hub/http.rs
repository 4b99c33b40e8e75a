//! Requests to one repository of the hub, with timeouts and a bounded number of tries.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

use super::Progress;
use super::repo::RepoId;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that asks for a longer pause is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The largest real index of shards has some 20 MB.
const LARGEST_FILE: u64 = 64 << 20;

pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    repo: RepoId,
    token: Option<String>,
    /// For each try, from the name lookup to the last byte.
    timeout: Duration,
    progress: Progress,
}

#[derive(Clone, Copy)]
pub(super) enum Want {
    Whole,
    /// From this offset, at most so many bytes.
    Range(u64, u64),
    /// What the hub knows of the repository, in place of a file.
    Listing,
}

/// There is no such file or repository. The text has the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Missing(pub(crate) String);

enum Failure {
    /// Another try would end the same way. The text has the cause and the fix.
    Final(String),
    Missing(String),
    /// Another try may work, after the pause that the server asks for.
    Passing {
        cause: String,
        pause: Option<Duration>,
    },
}

impl Client {
    pub(super) fn new(
        endpoint: String,
        repo: RepoId,
        token: Option<String>,
        timeout: Duration,
        progress: Progress,
    ) -> Result<Self> {
        if token.as_ref().is_some_and(|token| !token.chars().all(|c| c.is_ascii_graphic())) {
            bail!("the hub token has characters that no token has; check HF_TOKEN, or log in again");
        }
        Ok(Self { agent: Self::agent(timeout), endpoint, repo, token, timeout, progress })
    }

    pub(crate) fn repo(&self) -> &RepoId {
        &self.repo
    }

    /// A small file from the main branch.
    pub(crate) fn whole(&self, file: &str) -> Result<Vec<u8>> {
        Ok(self.get(file, Want::Whole)?.0)
    }

    /// The names of all files.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let about: serde_json::Value =
            serde_json::from_slice(&self.get("folder", Want::Listing)?.0).unwrap_or_default();
        let Some(files) = about["siblings"].as_array() else {
            bail!("{} sent no list of files; check HF_ENDPOINT, or give a local folder", self.endpoint);
        };
        let names = files.iter().filter_map(|file| file["rfilename"].as_str());
        Ok(names.filter(|name| !name.contains(char::is_control)).map(str::to_owned).collect())
    }

    /// The bytes, and the length of the whole file.
    pub(super) fn get(&self, file: &str, want: Want) -> Result<(Vec<u8>, u64)> {
        let mut tries = 0;
        loop {
            let (cause, pause) = match self.try_once(file, want) {
                Ok(body) => return Ok(body),
                Err(Failure::Final(message)) => bail!(message),
                Err(Failure::Missing(message)) => bail!(Missing(message)),
                Err(Failure::Passing { cause, pause }) => {
                    (cause, pause.unwrap_or(FIRST_PAUSE * 2u32.pow(tries)))
                }
            };
            tries += 1;
            if tries == TRIES || pause > LONGEST_PAUSE {
                let endpoint = &self.endpoint;
                bail!(
                    "cannot download from {endpoint} ({cause}); check the network or try later, or give a local {file}"
                );
            }
            (self.progress)(&format!("{}: {cause}; trying again", self.endpoint));
            std::thread::sleep(pause);
        }
    }

    fn agent(timeout: Duration) -> Agent {
        // The system's roots, because a company's proxy signs with its own.
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(timeout))
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .http_status_as_error(false)
            .user_agent(concat!("memfit/", env!("CARGO_PKG_VERSION")))
            .build()
            .into()
    }

    fn try_once(&self, file: &str, want: Want) -> Result<(Vec<u8>, u64), Failure> {
        let Self { agent, endpoint, repo, .. } = self;
        let url = format!("{endpoint}/{repo}/resolve/main/{}", utf8_percent_encode(file, ESCAPED));
        let mut request = match want {
            Want::Whole => agent.get(url),
            Want::Range(start, size) => {
                agent.get(url).header("Range", format!("bytes={start}-{}", start + size - 1))
            }
            Want::Listing => agent.get(format!("{endpoint}/api/models/{repo}")),
        };
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let (head, body) = request.call().map_err(|error| self.transport_failure(&error))?.into_parts();
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let read = |most: u64| {
            body.into_with_config()
                .limit(most + 1)
                .read_to_vec()
                .map_err(|error| self.transport_failure(&error))
        };
        match (head.status.as_u16(), want) {
            (200 | 206, Want::Range(start, size)) => {
                let stated = header("Content-Range").and_then(|range| {
                    range.strip_prefix(&format!("bytes {start}-"))?.split_once('/')?.1.parse().ok()
                });
                let Some(length) = stated else {
                    return Err(Failure::Final(format!(
                        "{endpoint} ignores the Range header, and weights are never downloaded; check HF_ENDPOINT, or give a local config.json"
                    )));
                };
                Ok((read(size)?, length))
            }
            (416, _) => Err(Failure::Final("it is empty on the hub; give another file".to_owned())),
            (200, _) => {
                let bytes = read(LARGEST_FILE)?;
                let length = bytes.len() as u64;
                Ok((bytes, length))
            }
            (408 | 429 | 500.., _) => Err(Failure::Passing {
                cause: format!("HTTP {}", head.status),
                pause: header("Retry-After")
                    .and_then(|seconds| seconds.parse().ok())
                    .map(Duration::from_secs),
            }),
            (404, _) => Err(Failure::Missing(self.refusal(file, 404, header("X-Error-Code")))),
            (status, _) => Err(Failure::Final(self.refusal(file, status, header("X-Error-Code")))),
        }
    }

    /// The hub answers 401 or 403 for gated, private and unknown repositories alike, and may say which.
    fn refusal(&self, file: &str, status: u16, code: Option<&str>) -> String {
        let Self { endpoint, repo, .. } = self;
        let token = if self.token.is_some() { "check that your token may read it" } else { "set HF_TOKEN" };
        match (status, code) {
            (_, Some("GatedRepo")) => {
                format!("the repository is gated; accept its terms at {endpoint}/{repo} and {token}")
            }
            (_, Some("EntryNotFound")) => {
                format!(
                    "the repository has no {file}; for GGUF files add --mode serve, and for an adapter give its base model"
                )
            }
            (404, _) => {
                "no such local path, and no such repository on the hub (HTTP 404); check the spelling"
                    .to_owned()
            }
            (401 | 403, _) => format!(
                "no such local path, and the repository is gated, private or unknown (HTTP {status}); \
                 check the spelling, or get access and {token}"
            ),
            _ => format!("{endpoint} answered HTTP {status}; check HF_ENDPOINT, or give a local {file}"),
        }
    }

    fn transport_failure(&self, error: &ureq::Error) -> Failure {
        use ureq::Error::{BadUri, BodyExceedsLimit, Http, Io, Rustls, Timeout, TooManyRedirects};
        let endpoint = &self.endpoint;
        let untrusted = || {
            format!(
                "no secure connection to {endpoint} ({error}); behind a proxy, point SSL_CERT_FILE at its certificate"
            )
        };
        match error {
            BadUri(_) | Http(_) => Failure::Final(format!(
                "HF_ENDPOINT is {endpoint:?}; it must be a URL such as https://huggingface.co"
            )),
            BodyExceedsLimit(_) => Failure::Final(format!(
                "{endpoint} sent more than any config or header has; check HF_ENDPOINT"
            )),
            TooManyRedirects => {
                Failure::Final(format!("{endpoint} redirects without end; check HF_ENDPOINT"))
            }
            Rustls(_) => Failure::Final(untrusted()),
            Io(io) if io.kind() == ErrorKind::InvalidData => Failure::Final(untrusted()),
            Io(io) => Failure::Passing { cause: io.to_string(), pause: None },
            Timeout(_) => Failure::Passing {
                cause: format!("timed out after {} s", self.timeout.as_secs()),
                pause: None,
            },
            _ => Failure::Passing { cause: error.to_string(), pause: None },
        }
    }
}
