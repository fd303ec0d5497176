// The short kernels between the products, and the one that repacks weights at load.
#define SI_FAMILY rowwise

#include "gpu/kernels/add_parts.cuh"
#include "gpu/kernels/combine_experts.cuh"
#include "gpu/kernels/group_norm.cuh"
#include "gpu/kernels/join.cuh"
#include "gpu/kernels/mix.cuh"
#include "gpu/kernels/position.cuh"
#include "gpu/kernels/quantise.cuh"
#include "gpu/kernels/repack.cuh"
#include "gpu/kernels/rms_norm.cuh"
#include "gpu/kernels/route.cuh"
#include "gpu/kernels/row_op.cuh"
#include "gpu/kernels/scale_halves.cuh"
#include "gpu/kernels/tile_map.cuh"
#include "gpu/kernels/wide_norm.cuh"
