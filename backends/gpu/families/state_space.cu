// The plain recurrences.
#define SI_FAMILY state_space

#include "gpu/kernels/convolution.cuh"
#include "gpu/kernels/state_space.cuh"
