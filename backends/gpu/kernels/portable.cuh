// Every kernel of SI_GPU_KERNELS.
#pragma once

#include "gpu/kernels/delta_chunk_conv.cuh"
#include "gpu/kernels/delta_chunk_norm.cuh"
#include "gpu/kernels/delta_chunk_scan.cuh"
#include "gpu/kernels/delta_chunk_solve.cuh"
#include "gpu/kernels/delta_step.cuh"
#include "gpu/kernels/embed.cuh"
#include "gpu/kernels/flash_attention.cuh"
#include "gpu/kernels/logprobs.cuh"
#include "gpu/kernels/narrow_experts.cuh"
#include "gpu/kernels/narrow_matmul.cuh"
#include "gpu/kernels/repack.cuh"
#include "gpu/kernels/sample.cuh"
#include "gpu/kernels/split_attention.cuh"
#include "gpu/kernels/tile_map.cuh"
#include "gpu/kernels/wide_matmul.cuh"
#include "gpu/kernels/wide_matmul_f32.cuh"
