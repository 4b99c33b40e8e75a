//! The NVML calls that come in several versions. nvml-wrapper asks only for the newest, which drivers
//! before 510 lack, so the older ones are called here.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlMemory_t, nvmlProcessInfo_v1_t, nvmlProcessInfo_v2_t, nvmlReturn_t,
};

pub(super) struct Memory {
    pub(super) total: u64,
    /// The first version counts this as used.
    pub(super) reserved: Option<u64>,
    pub(super) used: u64,
    pub(super) free: u64,
}

pub(super) fn memory(device: &Device) -> Result<Memory, NvmlError> {
    let library = device.nvml().lib();
    if library.nvmlDeviceGetMemoryInfo_v2.is_ok() {
        match device.memory_info() {
            Ok(it) => {
                return Ok(Memory {
                    total: it.total,
                    reserved: Some(it.reserved),
                    used: it.used,
                    free: it.free,
                });
            }
            Err(NvmlError::FunctionNotFound) => {}
            Err(error) => return Err(error),
        }
    }
    let call = library.nvmlDeviceGetMemoryInfo.as_ref().map_err(|_| NvmlError::FunctionNotFound)?;
    let mut it = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: `device` keeps the library loaded and its handle valid, and `it` is the struct that this
    // symbol fills in.
    nvml_try(unsafe { call(device.handle(), &mut it) })?;
    Ok(Memory { total: it.total, reserved: None, used: it.used, free: it.free })
}

/// The bytes of each process, by id. One that both computes and draws is in both of NVML's lists.
pub(super) fn processes(device: &Device) -> Result<BTreeMap<u32, Option<u64>>, NvmlError> {
    let library = device.nvml().lib();
    // Early drivers of the 535 series added a field to each entry, and kept the symbols' names. The field then
    // moved to a call of its own. nvitop's `libnvml.py` knows them by the same two symbols.
    let is_wide = library.nvmlDeviceGetConfComputeMemSizeInfo.is_ok()
        && library.nvmlDeviceGetRunningProcessDetailList.is_err();
    let compute = newest(
        device,
        is_wide,
        [&library.nvmlDeviceGetComputeRunningProcesses_v3, &library.nvmlDeviceGetComputeRunningProcesses_v2],
        &library.nvmlDeviceGetComputeRunningProcesses,
    )?;
    let graphics = newest(
        device,
        is_wide,
        [
            &library.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &library.nvmlDeviceGetGraphicsRunningProcesses_v2,
        ],
        &library.nvmlDeviceGetGraphicsRunningProcesses,
    );
    let all = graphics.into_iter().flatten().chain(compute);
    Ok(all.map(|(pid, bytes)| (pid, Some(bytes).filter(|&bytes| bytes != u64::MAX))).collect())
}

type List<Entry> = unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut Entry) -> nvmlReturn_t;

/// Ids and bytes from the newest of these symbols that the driver has.
fn newest<E>(
    device: &Device,
    is_wide: bool,
    later: [&Result<List<nvmlProcessInfo_v2_t>, E>; 2],
    first: &Result<List<nvmlProcessInfo_v1_t>, E>,
) -> Result<Vec<(u32, u64)>, NvmlError> {
    if let Some(&list) = later.into_iter().flatten().next() {
        return fill(device, list, if is_wide { WIDEST_ENTRY } else { 3 });
    }
    fill(device, *first.as_ref().map_err(|_| NvmlError::FunctionNotFound)?, 2)
}

/// In words of 8 bytes. Every layout starts with the id in one, and the bytes in the next.
const WIDEST_ENTRY: usize = 4;

/// Processes come and go between calls, so the buffer grows until it is large enough.
fn fill<Entry>(device: &Device, list: List<Entry>, words: usize) -> Result<Vec<(u32, u64)>, NvmlError> {
    for capacity in [64, 1024, 16_384] {
        let (mut buffer, mut count) = (vec![0u64; capacity as usize * WIDEST_ENTRY], capacity);
        // SAFETY: `device` keeps the library loaded and its handle valid. `list` writes at most `count`
        // entries, and the buffer has room and alignment for as many of any layout.
        match nvml_try(unsafe { list(device.handle(), &mut count, buffer.as_mut_ptr().cast()) }) {
            Err(NvmlError::InsufficientSize(_)) => {}
            result => {
                // NVIDIA's drivers are all little-endian, so the id is the low half of its word.
                let entries = buffer.chunks_exact(words).take(count as usize);
                return result.map(|()| entries.map(|entry| (entry[0] as u32, entry[1])).collect());
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}
