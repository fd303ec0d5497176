// The delta rule, row by row and in chunks.
#define SI_FAMILY delta_rule

#include "gpu/kernels/channel_delta_scan.cuh"
#include "gpu/kernels/delta_chunk_conv.cuh"
#include "gpu/kernels/delta_chunk_norm.cuh"
#include "gpu/kernels/delta_chunk_scan.cuh"
#include "gpu/kernels/delta_chunk_solve.cuh"
#include "gpu/kernels/delta_step.cuh"
