//! One request that may take any time, as long as it keeps moving.
//!
//! ureq can only limit the time of a whole body. So a request runs on a thread of its own, which hands on each piece as
//! it comes. A thread that has stalled is left behind, and ends with its connection.

use std::io::Read;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use memfit_track::Size;
use ureq::http::response::Parts;
use ureq::typestate::WithoutBody;
use ureq::{Error, RequestBuilder, Timeout};

use super::Progress;

const PIECE: usize = 1 << 16;
const BETWEEN_REPORTS: Duration = Duration::from_secs(3);

/// The body of a response whose head has come.
pub(super) struct Body {
    /// An empty piece is the end.
    pieces: Receiver<std::io::Result<Vec<u8>>>,
    patience: Duration,
}

/// `patience` is how long the server may be silent.
pub(super) fn start(
    request: RequestBuilder<WithoutBody>,
    patience: Duration,
) -> Result<(Parts, Body), Error> {
    let (send_head, head) = sync_channel(1);
    let (send_piece, pieces) = sync_channel(1);
    std::thread::spawn(move || {
        let (parts, body) = match request.call() {
            Ok(response) => response.into_parts(),
            Err(error) => return drop(send_head.send(Err(error))),
        };
        drop(send_head.send(Ok(parts)));
        let mut reader = body.into_reader();
        let mut buffer = vec![0; PIECE];
        loop {
            let piece = reader.read(&mut buffer).map(|count| buffer[..count].to_vec());
            let goes_on = piece.as_ref().is_ok_and(|piece| !piece.is_empty());
            if send_piece.send(piece).is_err() || !goes_on {
                return;
            }
        }
    });
    let head = head.recv_timeout(patience).map_err(|_| Error::Timeout(Timeout::RecvResponse))??;
    Ok((head, Body { pieces, patience }))
}

impl Body {
    pub(super) fn read(self, most: u64, meter: &Meter) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        loop {
            let piece =
                self.pieces.recv_timeout(self.patience).map_err(|_| Error::Timeout(Timeout::RecvBody))??;
            if piece.is_empty() {
                return Ok(bytes);
            }
            meter.add(piece.len() as u64);
            bytes.extend(piece);
            if bytes.len() as u64 > most {
                return Err(Error::BodyExceedsLimit(most));
            }
        }
    }
}

/// Counts the bytes of all requests, and says so now and then once they have taken a while.
pub(super) struct Meter {
    /// With the time of the latest report.
    bytes: Mutex<(u64, Instant)>,
    progress: Progress,
}

impl Meter {
    pub(super) fn new(progress: Progress) -> Self {
        Self { bytes: Mutex::new((0, Instant::now())), progress }
    }

    fn add(&self, more: u64) {
        let Ok(mut guard) = self.bytes.lock() else { return };
        let (bytes, reported) = &mut *guard;
        *bytes += more;
        if reported.elapsed() >= BETWEEN_REPORTS {
            *reported = Instant::now();
            (self.progress)(&format!("Read {} from the hub so far", Size(Some(*bytes))));
        }
    }
}
