//! Requests to one repository of the hub, with timeouts and a bounded number of tries.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::http::HeaderMap;
use ureq::tls::{RootCerts, TlsConfig};

use super::Progress;
use super::repo::RepoId;
use super::transfer::{self, Meter};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The hub counts requests over five minutes. A server that asks for a longer pause is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(301);
/// The largest real index of shards has some 20 MB.
const LARGEST_FILE: u64 = 64 << 20;

pub(crate) struct Client {
    agent: Agent,
    pub(super) endpoint: String,
    repo: RepoId,
    token: Option<String>,
    /// How long the server may be silent.
    timeout: Duration,
    progress: Progress,
    meter: Meter,
}

#[derive(Clone, Copy)]
pub(super) enum Want<'a> {
    Whole,
    /// From this offset, at most so many bytes.
    Range(u64, u64),
    /// The page of a listing at this address, in place of a file.
    Page(&'a str),
}

pub(super) struct Fetched {
    pub(super) bytes: Vec<u8>,
    /// Of the whole file.
    pub(super) length: u64,
    pub(super) next_page: Option<String>,
}

/// The hub could not be reached, or kept failing. The text has the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

impl Unreachable {
    /// It may also have come through the reader of a header, as an I/O error.
    pub(crate) fn is_cause_of(error: &anyhow::Error) -> bool {
        let through_reader = match error.downcast_ref() {
            Some(memfit_estimate::Error::Read(io)) => io.kind() == ErrorKind::Other,
            _ => false,
        };
        through_reader || error.is::<Self>()
    }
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
        let meter = Meter::new(progress.clone());
        Ok(Self { agent: Self::agent(), endpoint, repo, token, timeout, progress, meter })
    }

    pub(crate) fn repo(&self) -> &RepoId {
        &self.repo
    }

    /// A small file from the main branch.
    pub(crate) fn whole(&self, file: &str) -> Result<Vec<u8>> {
        Ok(self.get(file, Want::Whole)?.bytes)
    }

    /// By a single try.
    pub(super) fn has(&self, file: &str) -> bool {
        self.try_once(file, Want::Whole).is_ok()
    }

    pub(super) fn get(&self, file: &str, want: Want) -> Result<Fetched> {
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
                bail!(Unreachable(format!(
                    "cannot download from {endpoint} ({cause}); check the network or try later, or give a local {file}"
                )));
            }
            let when = if pause.as_secs() > 1 { format!(" in {} s", pause.as_secs()) } else { String::new() };
            (self.progress)(&format!("{}: {cause}; trying again{when}", self.endpoint));
            std::thread::sleep(pause);
        }
    }

    fn agent() -> Agent {
        // The system's roots, because a company's proxy signs with its own.
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        Agent::config_builder()
            .tls_config(tls.build())
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .http_status_as_error(false)
            .user_agent(concat!("memfit/", env!("CARGO_PKG_VERSION")))
            .build()
            .into()
    }

    fn try_once(&self, file: &str, want: Want) -> Result<Fetched, Failure> {
        let Self { agent, endpoint, repo, .. } = self;
        let url = format!("{endpoint}/{repo}/resolve/main/{}", utf8_percent_encode(file, ESCAPED));
        let mut request = match want {
            Want::Whole => agent.get(url),
            Want::Range(start, size) => {
                agent.get(url).header("Range", format!("bytes={start}-{}", start + size - 1))
            }
            Want::Page(address) => agent.get(address),
        };
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let (head, body) =
            transfer::start(request, self.timeout).map_err(|error| self.transport_failure(&error))?;
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let read = |most| body.read(most, &self.meter).map_err(|error| self.transport_failure(&error));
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
                Ok(Fetched { bytes: read(size)?, length, next_page: None })
            }
            (416, _) => Err(Failure::Final("it is empty on the hub; give another file".to_owned())),
            (200, _) => {
                let bytes = read(LARGEST_FILE)?;
                Ok(Fetched {
                    length: bytes.len() as u64,
                    bytes,
                    next_page: header("Link").and_then(next_page),
                })
            }
            (408 | 429 | 500.., _) => Err(Failure::Passing {
                cause: format!("HTTP {}", head.status),
                pause: asked_pause(&head.headers),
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
            Timeout(_) => {
                Failure::Passing { cause: format!("silent for {} s", self.timeout.as_secs()), pause: None }
            }
            _ => Failure::Passing { cause: error.to_string(), pause: None },
        }
    }
}

/// From a header such as `<https://…?cursor=…>; rel="next"`.
fn next_page(links: &str) -> Option<String> {
    let mut each = links.split('<').filter_map(|link| link.split_once('>'));
    each.find(|(_, about)| about.replace('"', "").contains("rel=next")).map(|(address, _)| address.to_owned())
}

/// The hub's `RateLimit: "api";r=0;t=55` gives the requests that remain, and the seconds until there are more.
fn asked_pause(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let in_limit = |key: &str| {
        let mut pairs = text("RateLimit")?.split([';', ',']).filter_map(|part| part.split_once('='));
        pairs.find(|(own, _)| own.trim() == key)?.1.trim().parse::<u64>().ok()
    };
    // The count of seconds is rounded down.
    let until_reset =
        in_limit("t").filter(|_| in_limit("r") == Some(0)).map(|seconds| seconds.saturating_add(1));
    until_reset.or_else(|| text("Retry-After")?.trim().parse().ok()).map(Duration::from_secs)
}
