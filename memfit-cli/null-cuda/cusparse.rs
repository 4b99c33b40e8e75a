//! cuSPARSE. PyTorch allocates the results, and asks only how many entries a sparse one has.

use std::ffi::c_int;

use crate::answers::{Pointer, Status, Unmeasured, store};

fn no_workspace<T: Default>() -> T {
    Unmeasured::SparseWorkspace.admit();
    T::default()
}

/// A sum has the most entries if its terms have none in common.
#[unsafe(no_mangle)]
unsafe extern "C" fn cusparseXcsrgeam2Nnz(
    _handle: Pointer,
    rows: c_int,
    columns: c_int,
    _: Pointer,
    first_entries: c_int,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    second_entries: c_int,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    entries: *mut c_int,
) -> Status {
    store(entries, first_entries.saturating_add(second_entries).min(rows.saturating_mul(columns)))
}

// This is asked of a product, whose size has no useful bound. `results.py` reports it as guessed.
storing! { (_ _ _) i64 = 0 => cusparseSpMatGetSize }

creating! {
    cusparseCreate cusparseCreateBsrsm2Info cusparseCreateBsrsv2Info cusparseCreateCoo cusparseCreateCsr
    cusparseCreateDnMat cusparseCreateDnVec cusparseCreateMatDescr cusparseSpGEMM_createDescr
    cusparseSpSM_createDescr cusparseSpSV_createDescr
}
storing! { (_ _ _ _ _ _) usize = no_workspace() =>
    cusparseXcoosort_bufferSizeExt cusparseXcsrsort_bufferSizeExt
}
storing! { (_ _ _ _ _ _ _ _ _) usize = no_workspace() => cusparseSpMV_bufferSize cusparseSpSV_bufferSize }
storing! { (_ _ _ _ _ _ _ _ _ _) usize = no_workspace() =>
    cusparseSDDMM_bufferSize cusparseSpMM_bufferSize cusparseSpSM_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _) c_int = no_workspace() =>
    cusparseCbsrsv2_bufferSize cusparseDbsrsv2_bufferSize cusparseSbsrsv2_bufferSize
    cusparseZbsrsv2_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _) usize = no_workspace() =>
    cusparseSpGEMM_compute cusparseSpGEMM_workEstimation
}
storing! { (_ _ _ _ _ _ _ _ _ _ _ _ _) c_int = no_workspace() =>
    cusparseCbsrsm2_bufferSize cusparseDbsrsm2_bufferSize cusparseSbsrsm2_bufferSize
    cusparseZbsrsm2_bufferSize
}
storing! { (_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _) usize = no_workspace() =>
    cusparseCcsrgeam2_bufferSizeExt cusparseDcsrgeam2_bufferSizeExt cusparseScsrgeam2_bufferSizeExt
    cusparseZcsrgeam2_bufferSizeExt
}

succeeding! {
    cusparseCbsrmm cusparseCbsrmv cusparseCbsrsm2_analysis cusparseCbsrsm2_solve cusparseCbsrsv2_analysis
    cusparseCbsrsv2_solve cusparseCcsrgeam2 cusparseCooSetStridedBatch cusparseCreateIdentityPermutation
    cusparseCsrSetPointers cusparseCsrSetStridedBatch cusparseDbsrmm cusparseDbsrmv cusparseDbsrsm2_analysis
    cusparseDbsrsm2_solve cusparseDbsrsv2_analysis cusparseDbsrsv2_solve cusparseDcsrgeam2 cusparseDestroy
    cusparseDestroyBsrsm2Info cusparseDestroyBsrsv2Info cusparseDestroyDnMat cusparseDestroyDnVec
    cusparseDestroyMatDescr cusparseDestroySpMat cusparseDnMatSetStridedBatch cusparseDnMatSetValues
    cusparseSDDMM cusparseSDDMM_preprocess cusparseSbsrmm cusparseSbsrmv cusparseSbsrsm2_analysis
    cusparseSbsrsm2_solve cusparseSbsrsv2_analysis cusparseSbsrsv2_solve cusparseScsrgeam2
    cusparseSetMatDiagType cusparseSetMatFillMode cusparseSetMatIndexBase cusparseSetMatType
    cusparseSetPointerMode cusparseSetStream cusparseSpGEMM_copy cusparseSpGEMM_destroyDescr cusparseSpMM
    cusparseSpMV cusparseSpMatSetAttribute cusparseSpMatSetValues cusparseSpSM_analysis
    cusparseSpSM_destroyDescr cusparseSpSM_solve cusparseSpSV_analysis cusparseSpSV_destroyDescr
    cusparseSpSV_solve cusparseXbsrsm2_zeroPivot cusparseXbsrsv2_zeroPivot cusparseXcoo2csr
    cusparseXcoosortByRow cusparseXcsr2coo cusparseXcsrsort cusparseZbsrmm cusparseZbsrmv
    cusparseZbsrsm2_analysis cusparseZbsrsm2_solve cusparseZbsrsv2_analysis cusparseZbsrsv2_solve
    cusparseZcsrgeam2
}
