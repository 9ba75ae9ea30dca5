#include "logits/measure.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace grammar_guard {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();
constexpr int64_t kBlockWords = 16;  // A block is read twice, and stays in the first cache.
constexpr int64_t kWordsAhead = 48;

template <typename Lane, int kBytes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(kBytes)));
};

// It is written with the compiler's vector types, so that it uses each caller's instruction set.
template <int kBytes>
struct Measurer {
  using Floats = typename VectorOf<float, kBytes>::Type;
  using Bits = typename VectorOf<uint32_t, kBytes>::Type;
  using Ints = typename VectorOf<int32_t, kBytes>::Type;
  static constexpr int kLanes = kBytes / 4;

  // Takes whole words of 32 logits. A NaN or +inf among them leaves a NaN in the totals.
  [[gnu::always_inline]] void Add(float* __restrict logits, const uint32_t* mask, int64_t words,
                                  float* __restrict kept) {
    Floats values, highest[2] = {Floats{} + peak, Floats{} + peak};
#pragma GCC unroll 4
    for (int64_t i = 0; i < 32 * words; i += 2 * kLanes) {
      for (int half = 0; half < 2; ++half) {
        std::memcpy(&values, logits + i + half * kLanes, kBytes);
        highest[half] = values > highest[half] ? values : highest[half];
      }
    }
    float top = peak;
    Ints bit_of_lane{};
    for (int lane = 0; lane < kLanes; ++lane) {
      top = std::max({top, highest[0][lane], highest[1][lane]});
      bit_of_lane[lane] = 1 << lane;
    }
    const float scale = top > peak ? std::exp(peak - top) : 1;
    Floats masked = masked_total * scale, allowed = allowed_total * scale, best = allowed_peak;
    const Floats fills = Floats{} + kMasked;
    for (int64_t w = 0; w < words; ++w, logits += 32, kept += 32) {
      const uint32_t word = mask[w];
      for (int i = 0; i < 32; i += 16) __builtin_prefetch(logits + 32 * kWordsAhead + i);
      if (word != 0) std::memcpy(kept, logits, 32 * sizeof(float));
#pragma GCC unroll 8
      for (int i = 0; i < 32; i += kLanes) {
        std::memcpy(&values, logits + i, kBytes);
        Floats weights = values - top;
        Exponentiate(weights);
        if (word == 0) {
          masked += weights;
          std::memcpy(logits + i, &fills, kBytes);
          continue;
        }
        if (~word != 0) {
          const Ints is_allowed = (bit_of_lane & int32_t(word >> i)) != 0;
          masked += is_allowed ? Floats{} : weights;
          weights = is_allowed ? weights : Floats{};
          values = is_allowed ? values : fills;
          std::memcpy(logits + i, &values, kBytes);
        }
        allowed += weights;
        best = values > best ? values : best;
      }
    }
    peak = top, masked_total = masked, allowed_total = allowed, allowed_peak = best;
  }

  // For x of at most 0, within a relative 1e-5. It gives no less than 2^-100, and so no denormal.
  [[gnu::always_inline]] static void Exponentiate(Floats& x) {
    // Adding it leaves the nearest integer in the low bits, with the bias of a float's exponent.
    constexpr float kRounder = 0x1.8p23f + 127, kLog2E = 1.44269504f;
    const Floats least = Floats{} - 69.0f;
    x = least > x ? least : x;
    const Floats rounded = x * kLog2E + kRounder, f = x * kLog2E - (rounded - kRounder);
    x = 1.0f + f * (0.6931242f + f * (0.2402410f + f * (0.0559064f + f * 0.0095829f)));
    x *= reinterpret_cast<Floats>(reinterpret_cast<Bits>(rounded) << 23);
  }

  [[gnu::always_inline]] Status Run(float* logits, int64_t width, const uint32_t* mask,
                                    int64_t words, Sums& sums, float* kept) {
    const int64_t whole = std::min(words, width / 32);
    for (int64_t w = 0; w < whole; w += kBlockWords) {
      Add(logits + 32 * w, mask + w, std::min(kBlockWords, whole - w), kept + 32 * w);
    }
    for (int64_t w = whole; 32 * w < width; ++w) {
      const int64_t count = std::min<int64_t>(width - 32 * w, 32);
      const uint32_t word = w < words ? mask[w] : 0;
      float padded[32], unused[32];
      std::fill(std::copy_n(logits + 32 * w, count, padded), padded + 32, kMasked);
      std::copy_n(padded, count, kept + 32 * w);
      Add(padded, &word, 1, unused);
      std::copy_n(padded, count, logits + 32 * w);
    }
    sums = {peak, 0, kMasked, 0};
    for (int lane = 0; lane < kLanes; ++lane) {
      sums.total += masked_total[lane] + allowed_total[lane];
      sums.allowed_total += allowed_total[lane];
      sums.allowed_peak = std::max(sums.allowed_peak, allowed_peak[lane]);
    }
    if (std::isnan(sums.total)) return kNotFinite;
    return sums.allowed_peak == kMasked ? kEmpty : kFine;
  }

  float peak = std::numeric_limits<float>::lowest();
  Floats masked_total{}, allowed_total{}, allowed_peak = Floats{} + kMasked;
};

#if defined(__x86_64__)
template <typename... Arguments>
__attribute__((target("avx2,fma"))) Status MeasureAvx2(Arguments&... arguments) {
  return Measurer<32>().Run(arguments...);
}

template <typename... Arguments>
__attribute__((target("avx512f,avx512bw"))) Status MeasureAvx512(Arguments&... arguments) {
  return Measurer<64>().Run(arguments...);
}
#endif

template <typename... Arguments>
Status MeasureWith([[maybe_unused]] Simd simd, Arguments&... arguments) {
#if defined(__x86_64__)
  if (simd == Simd::kAvx512) return MeasureAvx512(arguments...);
  if (simd == Simd::kAvx2) return MeasureAvx2(arguments...);
#endif
  return Measurer<16>().Run(arguments...);
}

}  // namespace

Status MaskAndMeasureRow(float* logits, int64_t width, const uint32_t* mask, int64_t words,
                         Sums& sums, float* kept, Simd simd) {
  const Status status = MeasureWith(simd, logits, width, mask, words, sums, kept);
  if (status != kFine) {
    std::fill_n(logits, width, kMasked);
    logits[0] = 0;
  }
  return status;
}

}  // namespace grammar_guard
