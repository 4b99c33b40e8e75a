//! A tensor's memory.

use std::cell::Cell;
use std::rc::Rc;

use super::Device;
use crate::arithmetic::product;
use crate::script::{Event, Kind};

/// Memory on the card, freed when this is dropped.
#[must_use = "give a workspace a name, or use `borrow_workspace`"]
pub(super) struct Storage {
    device: Device,
    /// `None` if it takes no memory.
    pub(super) request: Cell<Option<u32>>,
    bytes: u64,
    /// Whether a loop's variable frees it instead.
    is_kept: Cell<bool>,
}

impl Storage {
    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        self.request.get().map(|request| self.device.trace.borrow().kinds[request as usize])
    }

    pub(super) fn materialize(&self) {
        self.request.swap(&self.device.request(self.bytes, self.device.kind.get()).request);
    }

    pub(super) fn hand_to(&self, variable: u8) {
        if let Some(request) = self.request.get()
            && !self.is_kept.replace(true)
        {
            self.device.trace.borrow_mut().keep(request, self.bytes, variable);
        }
    }

    pub(super) fn label(&self, kind: Kind) {
        if let Some(request) = self.request.get() {
            self.device.trace.borrow_mut().kinds[request as usize] = kind;
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(request) = self.request.get()
            && !self.is_kept.get()
            && !self.device.is_finished.get()
        {
            self.device.trace.borrow_mut().free(request, self.bytes);
        }
    }
}

impl Device {
    /// A kernel's working memory: the product of `factors` in bytes, held until it is dropped.
    pub(super) fn workspace(&self, factors: &[u64]) -> Storage {
        self.request(product(factors), Kind::Temporaries)
    }

    /// A workspace that is given back as soon as its kernel has run.
    pub(super) fn borrow_workspace(&self, factors: &[u64]) {
        drop(self.workspace(factors));
    }

    pub(super) fn record(&self, event: Event) {
        self.trace.borrow_mut().events.push(event);
    }

    pub(super) fn allocate(&self, bytes: u64) -> Rc<Storage> {
        Rc::new(self.request(bytes, self.kind.get()))
    }

    fn request(&self, bytes: u64, kind: Kind) -> Storage {
        let takes_memory = bytes > 0 && !self.skipping.get();
        let request = takes_memory.then(|| self.trace.borrow_mut().allocate(bytes, self.stream.get(), kind));
        Storage { device: self.clone(), request: Cell::new(request), bytes, is_kept: Cell::new(false) }
    }
}
