// The kernels that bring tokens into a pass, and those that choose the next ones.
#define SI_FAMILY tokens

#include "gpu/kernels/chain.cuh"
#include "gpu/kernels/embed.cuh"
#include "gpu/kernels/logprobs.cuh"
#include "gpu/kernels/pass.cuh"
#include "gpu/kernels/sample.cuh"
