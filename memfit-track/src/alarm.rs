//! One alert for each crossing of a threshold, and callbacks that cannot hold up sampling.

use std::sync::mpsc::{SyncSender, sync_channel};

use crate::record::{Alert, Memory};
use crate::ticker::shielded;

/// A callback that falls this far behind misses alerts. The results still have them.
const BACKLOG: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Alarm {
    threshold: Option<u64>,
    is_above: bool,
}

impl Alarm {
    /// A new threshold is crossed afresh.
    pub(crate) fn set(&mut self, threshold: Option<u64>) {
        if threshold != self.threshold {
            *self = Self { threshold, is_above: false };
        }
    }

    /// `highest` is since the last check. A level that was not measured changes nothing.
    pub(crate) fn check(
        &mut self,
        memory: Memory,
        level: Option<u64>,
        highest: Option<u64>,
    ) -> Option<Alert> {
        let threshold_bytes = self.threshold?;
        let bytes = highest?;
        let crossed = !self.is_above && bytes > threshold_bytes;
        self.is_above = level.unwrap_or(bytes) > threshold_bytes;
        crossed.then_some(Alert { memory, bytes, threshold_bytes })
    }
}

/// A callback on a thread of its own, which ends when this is dropped and the backlog is done.
#[derive(Debug)]
pub(crate) struct Listener(SyncSender<Alert>);

impl Listener {
    pub(crate) fn start(mut callback: impl FnMut(&Alert) + Send + 'static) -> std::io::Result<Self> {
        let (sender, alerts) = sync_channel(BACKLOG);
        std::thread::Builder::new().name("memfit-alert".to_owned()).spawn(move || {
            for alert in alerts {
                shielded(|| callback(&alert));
            }
        })?;
        Ok(Self(sender))
    }

    pub(crate) fn tell(&self, alert: Alert) {
        let _ = self.0.try_send(alert);
    }
}
