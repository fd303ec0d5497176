// The one translation unit of device code, compiled once per target.
#define SI_WAVE_HEADER "cuda/wave_cuda.cuh"

#include "gpu/kernels/portable.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "cuda/warpgroup_attention.cuh"
#include "cuda/warpgroup_matmul.cuh"
#include "cuda/warpgroup_panels.cuh"
#endif

#ifdef __CUDA_ARCH_FEAT_SM100_ALL
#include "cuda/blackwell.cuh"
#include "cuda/tensor_panels_fp4.cuh"
#endif

#ifdef __CUDA_ARCH_FEAT_SM120_ALL
#include "cuda/blackwell.cuh"
#include "cuda/warp_panels_fp4.cuh"
#endif
