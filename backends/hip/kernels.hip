// The one translation unit of device code: compiled for each target, with matrix instructions and,
// under SI_PLAIN_MATRICES, without.
#define SI_WAVE_HEADER "hip/wave_amd.cuh"
#define SI_AMD_INSTRUCTIONS "hip/instructions.cuh"

#include SI_WAVE_HEADER

#include "gpu/kernels/portable.cuh"
#include "hip/wide_sums.cuh"

#ifndef SI_PLAIN_MATRICES
#include "hip/check_matrices.cuh"
#endif

#if defined(__gfx950__) && !defined(SI_PLAIN_MATRICES)
#include "hip/scaled_experts.cuh"
#endif

#ifdef __gfx1201__
#include "hip/rotated_gate_up.cuh"
#endif
