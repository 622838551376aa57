// The 256-bit VNNI kernels in AVX-512's encoding, so that CPUs without AVX-VNNI can test them.
#define NNK_VNNI_TABLE kAvxVnniEvexDots
#define NNK_VNNI_ENCODING "%{evex%}"
#include "simd/avxvnni.cpp"
