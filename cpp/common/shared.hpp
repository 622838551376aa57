// Marks the functions that both the CPU and the GPU run.
#pragma once

#ifdef __CUDACC__
#define NNK_SHARED __host__ __device__
#else
#define NNK_SHARED
#endif
