// Attention over a cache of latents.
#define SI_FAMILY latent_attention

#include "gpu/kernels/head_products.cuh"
#include "gpu/kernels/latent_attention.cuh"
