// Each kernel's speed on one core, as a share of that core's peak.
//
// The peak is measured in the same run: a loop of nothing but the kernel's arithmetic instructions
// on registers. x86-64 only, and without AMX, which limits.py measures.
#include <chrono>
#include <cstdio>
#include <numeric>
#include <string_view>
#include <vector>

#include "common/buffer.hpp"
#include "common/rows.hpp"
#include "simd/dispatch.hpp"

namespace {

using namespace nnk;

// Billions of operations a second, at the best of many short runs.
template <class Body>
double rate(double operations, Body body) {
  double best = 1e9;
  for (int run = 0; run < 200; ++run) {
    const auto start = std::chrono::steady_clock::now();
    body();
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return operations / best * 1e-9;
}

// Repeats an instruction sequence on twelve independent registers, named \r. They start at zero,
// since a subnormal left in one would slow Intel's cores a hundredfold.
#define PEAK(lanes, instructions)                                                                \
  rate(12. * 20000 * (lanes), [] {                                                               \
    asm volatile("vzeroall" ::                                                                   \
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",   \
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");            \
    for (int i = 0; i < 20000; ++i) {                                                            \
      asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions "\n.endr" ::                \
                       : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                         "xmm9", "xmm10", "xmm11", "xmm12");                                     \
    }                                                                                            \
    asm volatile("vzeroupper");                                                                  \
  })

struct Peaks {
  double bytes, floats, doubles;
};

Peaks peaks_of(std::string_view level) {
  if (level == "avx512") {
    return {PEAK(64, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\r"),
            PEAK(16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r"),
            PEAK(8, "vfmadd231pd %%zmm14, %%zmm15, %%zmm\\r")};
  }
  return {
      level == "avx2"
          ? PEAK(32, "vpmaddubsw %%ymm14, %%ymm15, %%ymm12\n vpaddw %%ymm12, %%ymm\\r, %%ymm\\r")
      : __builtin_cpu_supports("avx512vnni")
          ? PEAK(32, "%{evex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r")
          : PEAK(32, "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r"),
      PEAK(8, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r"),
      PEAK(4, "vfmadd231pd %%ymm14, %%ymm15, %%ymm\\r")};
}

template <class T>
Buffer<T> filled(size_t size) {
  Buffer<T> buffer(size);
  for (size_t i = 0; i < size; ++i) buffer[i] = static_cast<T>(32 + scramble(i) % 32);
  return buffer;
}

double screen_rate(const Kernels& kernels, size_t width) {
  constexpr size_t kRows = 256, kQueries = 240;
  const auto strips = filled<uint8_t>(kRows * (width + sizeof(RowTerms)));
  const auto codes = filled<int8_t>((kQueries + 1) * width);  // And the starts of the runs.
  std::vector<uint32_t> everyone(kQueries);
  std::iota(everyone.begin(), everyone.end(), 0);
  std::vector<QueryTerms> terms(kQueries);
  for (size_t i = 0; i < kQueries; ++i) terms[i] = {&codes[i * width], 0, 0, 1, 1, 1, 0};
  std::vector<Shortlist> lists(kQueries, {nullptr, nullptr, nullptr, 0, -1e30f});
  return rate(1. * kRows * kQueries * width, [&] {
    kernels.dots.scan({strips.data(), width / 4, kRows / kernels.strip_rows, 0, 0, 16},
                      {terms.data(), lists.data(), everyone.data(), kQueries});
  });
}

void report(const Kernels& kernels) {
  const Peaks peak = peaks_of(kernels.name);
  const auto line = [&](const char* kernel, double speed, double most) {
    std::printf("| %s | %s | %.0f | %.0f | %.0f%% |\n", kernels.name, kernel, speed, most,
                100 * speed / most);
  };
  line("8-bit screen, 768 columns", screen_rate(kernels, 768), peak.bytes);
  line("8-bit screen, 128 columns", screen_rate(kernels, 128), peak.bytes);

  constexpr size_t kWidth = 784, kRows = 50;
  const auto floats = filled<float>(kWidth * 128), product = filled<float>(48 * 128);
  line("float32 projection",
       rate(48. * kWidth * 128,
            [&] {
              kernels.multiply(
                  {floats.data(), kWidth, 1, floats.data(), product.data(), 48, kWidth, 128});
            }),
       peak.floats);
  const auto doubles = filled<double>(kRows * kWidth), out = filled<double>(kRows * kRows);
  line("float64 Gram matrix",
       rate(kRows * (kRows + 1) / 2. * kWidth,
            [&] { kernels.add_gram({doubles.data(), 0, kRows, kWidth, out.data(), kRows, {}}); }),
       peak.doubles);
  std::vector<uint32_t> rows(kRows);
  std::iota(rows.begin(), rows.end(), 0);
  const Matrix matrix{reinterpret_cast<const char*>(floats.data()), Scalar::f32, kWidth,
                      4 * kWidth};
  line("exact distance (convert, subtract, multiply, add)",
       rate(1. * kRows * kWidth,
            [&] {
              kernels.sums(matrix, rows.data(), kRows, kRows, doubles.data(), nullptr, Norm::l2, 2,
                           out.data());
            }),
       peak.doubles);
}

}  // namespace

int main() {
  std::puts("| level | kernel | G multiply-adds/s | peak | share |\n|---|---|---|---|---|");
  for (const Kernels* kernels : supported_kernels()) {
    const std::string_view name = kernels->name;
    if (name != "portable" && name != "amx") report(*kernels);
  }
}
