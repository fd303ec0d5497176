// The experts of the path moe_prepared_a8w4.
#define SI_FAMILY prepared_experts

#include "gpu/kernels/prepared_experts.cuh"
