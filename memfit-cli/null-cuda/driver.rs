//! The driver's interface and NVML. This library answers to both of their file names, so that neither is
//! loaded where they exist.

use std::ffi::{c_char, c_int};

use crate::answers::{SUCCESS, Status, store};
use crate::card::CARD;
use crate::memory::levels;
use crate::runtime::{DRIVER_VERSION, NOT_SUPPORTED};

const THE_CONTEXT: usize = 1 << 12;
const NVML_NOT_SUPPORTED: Status = 3;

storing! { () usize = THE_CONTEXT => cuCtxGetCurrent cuDevicePrimaryCtxRetain }
storing! { () c_int = CARD.count => cuDeviceGetCount nvmlDeviceGetCount nvmlDeviceGetCount_v2 }
storing! { () c_int = DRIVER_VERSION => cuDriverGetVersion nvmlSystemGetCudaDriverVersion_v2 }
storing! { () c_int = 2 => cuOccupancyMaxActiveBlocksPerMultiprocessor }
storing! { () c_int = 0 => cuFuncGetAttribute }
storing! { (_) *const c_char = c"not available on memfit's null GPU".as_ptr() => cuGetErrorName cuGetErrorString }

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGet(out: *mut c_int, ordinal: c_int) -> Status {
    store(out, ordinal)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDevicePrimaryCtxGetState(_: c_int, flags: *mut u32, is_active: *mut c_int) -> Status {
    store(flags, 0);
    store(is_active, 1)
}

// NVRTC looks for the driver's private tables, and compiles without them if it is refused.
returning! { NOT_SUPPORTED => cuGetExportTable }

creating! { cuModuleGetFunction cuModuleLoad cuModuleLoadData cuModuleLoadDataEx }
succeeding! {
    cuInit cuCtxSetCurrent cuFuncSetAttribute cuFuncSetCacheConfig cuLaunchCooperativeKernel cuLaunchKernel
    cuLaunchKernelEx cuModuleUnload cuTensorMapEncodeTiled cuStreamWriteValue32 cuLogsRegisterCallback
    cuLogsUnregisterCallback
}
returning! { NOT_SUPPORTED =>
    cuLinkAddData_v2 cuLinkComplete cuLinkCreate_v2 cuPointerGetAttribute cuMemExportToShareableHandle
    cuMemImportFromShareableHandle cuMulticastAddDevice cuMulticastBindMem cuMulticastCreate
}

/// An NVML handle is the device's index and 1, so that none is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: *mut usize) -> Status {
    store(out, index as usize + 1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMemoryInfo(handle: usize, out: *mut [usize; 3]) -> Status {
    let (free, total) = levels(handle as c_int - 1);
    store(out, [total, free, total - free])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(_: usize, out: *mut c_char, room: u32) -> Status {
    if room == 0 { SUCCESS } else { CARD.write_name(out, room as usize) }
}

storing! { (_) usize = 1 => nvmlDeviceGetHandleByPciBusId_v2 }
storing! { (_) u32 = 0 => nvmlDeviceGetComputeRunningProcesses }
succeeding! { nvmlInit nvmlInit_v2 nvmlInitWithFlags nvmlShutdown }
// PyTorch insists that this succeeds. It has set the state to "not supported" beforehand, and that stays.
succeeding! { nvmlDeviceGetGpuFabricInfoV }
returning! { NVML_NOT_SUPPORTED =>
    nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetUUID
}
