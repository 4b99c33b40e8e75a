//! cuBLAS and cuBLASLt. PyTorch sizes and allocates their workspaces itself, so nothing here hides memory.

use std::ffi::c_int;

creating! { cublasCreate_v2 cublasLtCreate cublasLtMatmulDescCreate cublasLtMatmulPreferenceCreate cublasLtMatrixLayoutCreate }
storing! { (_) c_int = 0 => cublasGetMathMode cublasGetPointerMode_v2 }
// One algorithm is found.
storing! { (_ _ _ _ _ _ _ _ _) c_int = 1 => cublasLtMatmulAlgoGetHeuristic }

// These say on the host that their arguments were valid.
storing! { (_ _ _ _ _ _) c_int = 0 =>
    cublasCgeqrfBatched cublasDgeqrfBatched cublasSgeqrfBatched cublasZgeqrfBatched
}
storing! { (_ _ _ _ _ _ _ _ _) c_int = 0 =>
    cublasCgelsBatched cublasCgetrsBatched cublasDgelsBatched cublasDgetrsBatched cublasSgelsBatched
    cublasSgetrsBatched cublasZgelsBatched cublasZgetrsBatched
}

succeeding! {
    cublasCaxpy_v2 cublasCcopy_v2 cublasCdotc_v2 cublasCdotu_v2 cublasCgemmBatched cublasCgemmStridedBatched
    cublasCgemm_v2 cublasCgemv_v2 cublasCgerc_v2 cublasCgeru_v2 cublasCgetrfBatched cublasChemm_v2
    cublasChemv_v2 cublasCher2_v2 cublasCher2k_v2 cublasCher_v2 cublasCherk_v2 cublasCrot_v2 cublasCrotg_v2
    cublasCscal_v2 cublasCsrot_v2 cublasCsscal_v2 cublasCswap_v2 cublasCsymm_v2 cublasCsymv_v2 cublasCsyr2_v2
    cublasCsyr2k_v2 cublasCsyr_v2 cublasCsyrk_v2 cublasCtrmm_v2 cublasCtrmv_v2 cublasCtrsmBatched
    cublasCtrsm_v2 cublasCtrsv_v2 cublasDasum_v2 cublasDaxpy_v2 cublasDcopy_v2 cublasDdot_v2 cublasDestroy_v2
    cublasDgemmBatched cublasDgemmStridedBatched cublasDgemm_v2 cublasDgemv_v2 cublasDger_v2
    cublasDgetrfBatched cublasDnrm2_v2 cublasDotEx cublasDrot_v2 cublasDrotg_v2 cublasDrotm_v2 cublasDrotmg_v2
    cublasDscal_v2 cublasDswap_v2 cublasDsymm_v2 cublasDsymv_v2 cublasDsyr2_v2 cublasDsyr2k_v2 cublasDsyr_v2
    cublasDsyrk_v2 cublasDtrmm_v2 cublasDtrmv_v2 cublasDtrsmBatched cublasDtrsm_v2 cublasDtrsv_v2
    cublasDzasum_v2 cublasDznrm2_v2 cublasGemmEx cublasGemmStridedBatchedEx cublasGetMatrixAsync
    cublasGetVectorAsync cublasIcamax_v2 cublasIcamin_v2 cublasIdamax_v2 cublasIdamin_v2 cublasIsamax_v2
    cublasIsamin_v2 cublasIzamax_v2 cublasIzamin_v2 cublasLtDestroy cublasLtMatmul cublasLtMatmulAlgoCheck
    cublasLtMatmulAlgoConfigGetAttribute cublasLtMatmulAlgoConfigSetAttribute cublasLtMatmulAlgoInit
    cublasLtMatmulDescDestroy cublasLtMatmulDescSetAttribute cublasLtMatmulPreferenceDestroy
    cublasLtMatmulPreferenceSetAttribute cublasLtMatrixLayoutDestroy cublasLtMatrixLayoutSetAttribute
    cublasSasum_v2 cublasSaxpy_v2 cublasScasum_v2 cublasScnrm2_v2 cublasScopy_v2 cublasSdot_v2
    cublasSetMathMode cublasSetMatrixAsync cublasSetPointerMode_v2 cublasSetSmCountTarget cublasSetStream_v2
    cublasSetVectorAsync cublasSetWorkspace_v2 cublasSgemmBatched cublasSgemmEx cublasSgemmStridedBatched
    cublasSgemm_v2 cublasSgemv_v2 cublasSger_v2 cublasSgetrfBatched cublasSnrm2_v2 cublasSrot_v2
    cublasSrotg_v2 cublasSrotm_v2 cublasSrotmg_v2 cublasSscal_v2 cublasSswap_v2 cublasSsymm_v2 cublasSsymv_v2
    cublasSsyr2_v2 cublasSsyr2k_v2 cublasSsyr_v2 cublasSsyrk_v2 cublasStrmm_v2 cublasStrmv_v2
    cublasStrsmBatched cublasStrsm_v2 cublasStrsv_v2 cublasZaxpy_v2 cublasZcopy_v2 cublasZdotc_v2
    cublasZdotu_v2 cublasZdrot_v2 cublasZdscal_v2 cublasZgemmBatched cublasZgemmStridedBatched cublasZgemm_v2
    cublasZgemv_v2 cublasZgerc_v2 cublasZgeru_v2 cublasZgetrfBatched cublasZhemm_v2 cublasZhemv_v2
    cublasZher2_v2 cublasZher2k_v2 cublasZher_v2 cublasZherk_v2 cublasZrot_v2 cublasZrotg_v2 cublasZscal_v2
    cublasZswap_v2 cublasZsymm_v2 cublasZsymv_v2 cublasZsyr2_v2 cublasZsyr2k_v2 cublasZsyr_v2 cublasZsyrk_v2
    cublasZtrmm_v2 cublasZtrmv_v2 cublasZtrsmBatched cublasZtrsm_v2 cublasZtrsv_v2
}
