// Attention over a cache of keys and values.
#define SI_FAMILY attention

#include "gpu/kernels/append.cuh"
#include "gpu/kernels/flash_attention.cuh"
#include "gpu/kernels/large_attention.cuh"
#include "gpu/kernels/merge_attention.cuh"
#include "gpu/kernels/split_attention.cuh"
