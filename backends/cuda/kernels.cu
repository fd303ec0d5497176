// The one translation unit of device code, compiled once per target.
#define SI_WAVE_HEADER "cuda/wave_cuda.cuh"

#include "gpu/kernels/portable.cuh"
