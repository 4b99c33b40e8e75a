//! cuSOLVER. PyTorch allocates the factors, and zeroes the status that it reads afterwards, so each solve succeeds.

use std::ffi::c_int;

use crate::answers::{Status, Unmeasured, store};

fn no_workspace<T: Default>() -> T {
    Unmeasured::SolverWorkspace.admit();
    T::default()
}

/// The 64-bit interface asks for a workspace on the device and one on the host.
macro_rules! sizing_two {
    (@one ($($ignored:tt)*) $name:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($ignored: usize,)* device: *mut usize, host: *mut usize) -> Status {
            store(device, no_workspace());
            store(host, 0)
        }
    };
    ($ignored:tt $($name:ident)+) => { $(sizing_two! { @one $ignored $name })+ };
}

creating! { cusolverDnCreate cusolverDnCreateGesvdjInfo cusolverDnCreateParams cusolverDnCreateSyevjInfo }
storing! { (_ _ _) c_int = no_workspace() =>
    cusolverDnCgesvd_bufferSize cusolverDnDgesvd_bufferSize cusolverDnSgesvd_bufferSize
    cusolverDnZgesvd_bufferSize
}
storing! { (_ _ _ _) c_int = no_workspace() =>
    cusolverDnCsytrf_bufferSize cusolverDnDsytrf_bufferSize cusolverDnSsytrf_bufferSize
    cusolverDnZsytrf_bufferSize
}
storing! { (_ _ _ _ _) c_int = no_workspace() =>
    cusolverDnCgeqrf_bufferSize cusolverDnCgetrf_bufferSize cusolverDnCpotrf_bufferSize
    cusolverDnDgeqrf_bufferSize cusolverDnDgetrf_bufferSize cusolverDnDpotrf_bufferSize
    cusolverDnSgeqrf_bufferSize cusolverDnSgetrf_bufferSize cusolverDnSpotrf_bufferSize
    cusolverDnZgeqrf_bufferSize cusolverDnZgetrf_bufferSize cusolverDnZpotrf_bufferSize
}
storing! { (_ _ _ _ _ _ _) c_int = no_workspace() =>
    cusolverDnCheevd_bufferSize cusolverDnCheevjBatched_bufferSize cusolverDnCheevj_bufferSize
    cusolverDnCungqr_bufferSize cusolverDnDorgqr_bufferSize cusolverDnDsyevd_bufferSize
    cusolverDnDsyevjBatched_bufferSize cusolverDnDsyevj_bufferSize cusolverDnSorgqr_bufferSize
    cusolverDnSsyevd_bufferSize cusolverDnSsyevjBatched_bufferSize cusolverDnSsyevj_bufferSize
    cusolverDnZheevd_bufferSize cusolverDnZheevjBatched_bufferSize cusolverDnZheevj_bufferSize
    cusolverDnZungqr_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _) c_int = no_workspace() =>
    cusolverDnCgesvdjBatched_bufferSize cusolverDnCunmqr_bufferSize cusolverDnDgesvdjBatched_bufferSize
    cusolverDnDormqr_bufferSize cusolverDnSgesvdjBatched_bufferSize cusolverDnSormqr_bufferSize
    cusolverDnZgesvdjBatched_bufferSize cusolverDnZunmqr_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _ _) c_int = no_workspace() =>
    cusolverDnCgesvdj_bufferSize cusolverDnDgesvdj_bufferSize cusolverDnSgesvdj_bufferSize
    cusolverDnZgesvdj_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _) c_int = no_workspace() =>
    cusolverDnCgesvdaStridedBatched_bufferSize cusolverDnDgesvdaStridedBatched_bufferSize
    cusolverDnSgesvdaStridedBatched_bufferSize cusolverDnZgesvdaStridedBatched_bufferSize
}
sizing_two! { (_ _ _ _ _ _ _ _) cusolverDnXpotrf_bufferSize }
sizing_two! { (_ _ _ _ _ _ _ _ _ _) cusolverDnXgeqrf_bufferSize }
sizing_two! { (_ _ _ _ _ _ _ _ _ _ _)
    cusolverDnXsyevBatched_bufferSize cusolverDnXsyevd_bufferSize cusolverDnXsytrs_bufferSize
}
sizing_two! { (_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _) cusolverDnXgeev_bufferSize }

succeeding! {
    cusolverDnCgeqrf cusolverDnCgesvd cusolverDnCgesvdaStridedBatched cusolverDnCgesvdj
    cusolverDnCgesvdjBatched cusolverDnCgetrf cusolverDnCgetrs cusolverDnCheevd cusolverDnCheevj
    cusolverDnCheevjBatched cusolverDnCpotrf cusolverDnCpotrfBatched cusolverDnCpotrs cusolverDnCpotrsBatched
    cusolverDnCsytrf cusolverDnCungqr cusolverDnCunmqr cusolverDnDestroy cusolverDnDestroyGesvdjInfo
    cusolverDnDestroyParams cusolverDnDestroySyevjInfo cusolverDnDgeqrf cusolverDnDgesvd
    cusolverDnDgesvdaStridedBatched cusolverDnDgesvdj cusolverDnDgesvdjBatched cusolverDnDgetrf
    cusolverDnDgetrs cusolverDnDorgqr cusolverDnDormqr cusolverDnDpotrf cusolverDnDpotrfBatched
    cusolverDnDpotrs cusolverDnDpotrsBatched cusolverDnDsyevd cusolverDnDsyevj cusolverDnDsyevjBatched
    cusolverDnDsytrf cusolverDnSetStream cusolverDnSgeqrf cusolverDnSgesvd cusolverDnSgesvdaStridedBatched
    cusolverDnSgesvdj cusolverDnSgesvdjBatched cusolverDnSgetrf cusolverDnSgetrs cusolverDnSorgqr
    cusolverDnSormqr cusolverDnSpotrf cusolverDnSpotrfBatched cusolverDnSpotrs cusolverDnSpotrsBatched
    cusolverDnSsyevd cusolverDnSsyevj cusolverDnSsyevjBatched cusolverDnSsytrf cusolverDnXgeev
    cusolverDnXgeqrf cusolverDnXgesvdjSetMaxSweeps cusolverDnXgesvdjSetSortEig cusolverDnXgesvdjSetTolerance
    cusolverDnXpotrf cusolverDnXpotrs cusolverDnXsyevBatched cusolverDnXsyevd cusolverDnXsyevjSetMaxSweeps
    cusolverDnXsyevjSetSortEig cusolverDnXsyevjSetTolerance cusolverDnXsytrs cusolverDnZgeqrf cusolverDnZgesvd
    cusolverDnZgesvdaStridedBatched cusolverDnZgesvdj cusolverDnZgesvdjBatched cusolverDnZgetrf
    cusolverDnZgetrs cusolverDnZheevd cusolverDnZheevj cusolverDnZheevjBatched cusolverDnZpotrf
    cusolverDnZpotrfBatched cusolverDnZpotrs cusolverDnZpotrsBatched cusolverDnZsytrf cusolverDnZungqr
    cusolverDnZunmqr
}
