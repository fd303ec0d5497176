// Marks the functions and tables that host and device code share.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define SI_HOST_DEVICE __host__ __device__ inline
#define SI_SHARED_TABLE __device__ constexpr
#else
#define SI_HOST_DEVICE inline
#define SI_SHARED_TABLE inline constexpr
#endif
