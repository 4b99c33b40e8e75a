//! cuFFT, which needs only a plan, and cuSPARSELt, whose packed formats have sizes that only it knows.

use std::ffi::c_int;

use crate::answers::{SUCCESS, Status, Unmeasured};

const NOT_INITIALIZED: Status = 1;

storing! { () c_int = 1 => cufftCreate }
storing! { (_ _ _ _ _ _ _ _ _ _ _ _) usize = 0 => cufftXtMakePlanMany }
returning! { { Unmeasured::FftWorkspace.admit(); SUCCESS } => cufftXtExec }
succeeding! { cufftDestroy cufftSetAutoAllocation cufftSetStream cufftSetWorkArea }

returning! { NOT_INITIALIZED => cusparseLtInit }
