#include "logits/logits.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw")))
#endif

namespace grammar_guard {
namespace {

constexpr uint32_t kAllAllowed = ~uint32_t{0};

// Masking is bound by memory, and the hardware's prefetcher stops at each page and at each gap.
// So this asks early for the cache lines that word `w + kAhead` will write, and for no others.
template <typename Bits>
[[gnu::always_inline]] inline void Prefetch(const Bits* logits, const uint32_t* mask, int64_t w,
                                            int64_t words) {
  constexpr int kPerLine = 64 / sizeof(Bits), kAhead = 96 / sizeof(Bits);
  if (w + kAhead >= words) return;
  for (int line = 0; line < 32 / kPerLine; ++line) {
    const uint32_t masked = ~mask[w + kAhead] >> (line * kPerLine) << (32 - kPerLine);
    __builtin_prefetch(logits + (masked != 0) * (32 * kAhead + line * kPerLine));
  }
}

// Clang turns a load, a blend and a store into AVX2's masked store, which takes AMD's CPUs up to
// three times as long. This goes before the store, and costs no instruction.
[[gnu::always_inline]] inline void KeepStoreWhole() { asm volatile("" ::: "memory"); }

// The Mask* routines take whole words of 32 logits. An all-allowed word's logits are never
// touched, and an all-masked word's are never read.

template <typename Bits>
void MaskPortable(Bits* logits, const uint32_t* mask, int64_t words, Bits fill) {
  for (int64_t w = 0; w < words; ++w, logits += 32) {
    Prefetch(logits, mask, w, words);
    if (mask[w] == 0) {
      std::fill_n(logits, 32, fill);
      continue;
    }
    for (uint32_t masked = ~mask[w]; masked != 0; masked &= masked - 1) {
      logits[__builtin_ctz(masked)] = fill;
    }
  }
}

// Branch-free, so that the compiler vectorises it for the instruction set of each caller.
template <typename Bits>
[[gnu::always_inline]] inline Status Classify(Row<Bits> row) {
  using Signed = std::make_signed_t<Bits>;
  Signed highest_signed = std::numeric_limits<Signed>::min();  // Finds +inf and positive NaNs.
  Bits highest = 0;                                            // Finds negative NaNs.
  Bits lowest = std::numeric_limits<Bits>::max();              // Finds a finite logit.
  for (int64_t i = 0; i < row.width; ++i) {
    const Bits bits = row.logits[i];
    highest_signed = std::max(highest_signed, static_cast<Signed>(bits));
    highest = std::max(highest, bits);
    lowest = std::min(lowest, bits);
  }
  const Signed infinity = row.minus_infinity & std::numeric_limits<Signed>::max();
  if (highest_signed >= infinity || highest > row.minus_infinity) return kNotFinite;
  return lowest == row.minus_infinity ? kEmpty : kFine;
}

// Masks whole words, and returns whether a logit was NaN or +inf, masked or not. It is written
// with the compiler's vector types, so that it uses the instruction set of each caller.
template <int kBytes, typename Bits>
[[gnu::always_inline]] inline bool MaskAndFind(Row<Bits> row, const uint32_t* mask, int64_t words) {
  using Signed = std::make_signed_t<Bits>;
  typedef Bits Lanes __attribute__((vector_size(kBytes)));
  typedef Signed SignedLanes __attribute__((vector_size(kBytes)));
  constexpr int kLanes = kBytes / sizeof(Bits), kPerLine = 64 / sizeof(Bits);
  Lanes bit_of_lane{}, highest{};
  SignedLanes highest_signed{};
  for (int lane = 0; lane < kLanes; ++lane) bit_of_lane[lane] = Bits{1} << lane;
  const Lanes fills = Lanes{} + row.minus_infinity;

  Bits* logits = row.logits;
  for (int64_t w = 0; w < words; ++w, logits += 32) {
    for (int i = 0; i < 32; i += kPerLine) __builtin_prefetch(logits + i + 48 * kPerLine);
    const uint32_t word = mask[w];
#pragma GCC unroll 8
    for (int i = 0; i < 32; i += kLanes) {
      Lanes values;
      std::memcpy(&values, logits + i, kBytes);
      const auto as_signed = reinterpret_cast<SignedLanes>(values);
      highest = values > highest ? values : highest;
      highest_signed = as_signed > highest_signed ? as_signed : highest_signed;
      if (word == kAllAllowed) continue;
      const Bits part = word >> i;
      values = (bit_of_lane & part) != 0 ? values : fills;
      KeepStoreWhole();
      std::memcpy(logits + i, &values, kBytes);
    }
  }
  const Signed infinity = row.minus_infinity & std::numeric_limits<Signed>::max();
  for (int lane = 0; lane < kLanes; ++lane) {
    if (highest_signed[lane] >= infinity || highest[lane] > row.minus_infinity) return true;
  }
  return false;
}

#if defined(__x86_64__)

// All ones in each lane whose bit of `word` is set, counting from the lowest.
template <typename Bits>
AVX2 inline __m256i SpreadBits(uint32_t word) {
  if constexpr (sizeof(Bits) == 4) {
    const __m256i lanes = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    return _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(word), lanes), lanes);
  } else {
    const __m256i lanes = _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096,
                                            8192, 16384, -32768);
    return _mm256_cmpeq_epi16(_mm256_and_si256(_mm256_set1_epi16(word), lanes), lanes);
  }
}

template <typename Bits>
AVX2 void MaskAvx2(Bits* logits, const uint32_t* mask, int64_t words, Bits fill) {
  constexpr int kLanes = 32 / sizeof(Bits);
  const __m256i fills = sizeof(Bits) == 4 ? _mm256_set1_epi32(fill) : _mm256_set1_epi16(fill);
  for (int64_t w = 0; w < words; ++w, logits += 32) {
    Prefetch(logits, mask, w, words);
    const uint32_t word = mask[w];
    if (word == kAllAllowed) continue;
    auto* out = reinterpret_cast<__m256i*>(logits);
    if (word == 0) {
      for (int i = 0; i < 32 / kLanes; ++i) _mm256_storeu_si256(out + i, fills);
      continue;
    }
    for (int i = 0; i < 32 / kLanes; ++i) {
      const __m256i allowed = SpreadBits<Bits>(word >> (i * kLanes));
      const __m256i values = _mm256_blendv_epi8(fills, _mm256_loadu_si256(out + i), allowed);
      KeepStoreWhole();
      _mm256_storeu_si256(out + i, values);
    }
  }
}

template <typename Bits>
AVX512 void MaskAvx512(Bits* logits, const uint32_t* mask, int64_t words, Bits fill) {
  const __m512i fills = sizeof(Bits) == 4 ? _mm512_set1_epi32(fill) : _mm512_set1_epi16(fill);
  for (int64_t w = 0; w < words; ++w, logits += 32) {
    Prefetch(logits, mask, w, words);
    const uint32_t masked = ~mask[w];
    if (masked == 0) continue;
    if constexpr (sizeof(Bits) == 4) {
      _mm512_mask_storeu_epi32(logits, masked & 0xFFFF, fills);
      _mm512_mask_storeu_epi32(logits + 16, masked >> 16, fills);
    } else {
      _mm512_mask_storeu_epi16(logits, masked, fills);
    }
  }
}

template <typename Bits>
AVX2 Status ClassifyAvx2(Row<Bits> row) {
  return Classify(row);
}

template <typename Bits>
AVX512 Status ClassifyAvx512(Row<Bits> row) {
  return Classify(row);
}

// Also for a CPU with AVX-512: the pass is bound by memory.
template <typename Bits>
AVX2 bool MaskAndFindAvx2(Row<Bits> row, const uint32_t* mask, int64_t words) {
  return MaskAndFind<32>(row, mask, words);
}

#endif

template <typename Bits>
void MaskWords(Row<Bits> row, const uint32_t* mask, int64_t words, [[maybe_unused]] Simd simd) {
#if defined(__x86_64__)
  if (simd == Simd::kAvx512) return MaskAvx512(row.logits, mask, words, row.minus_infinity);
  if (simd == Simd::kAvx2) return MaskAvx2(row.logits, mask, words, row.minus_infinity);
#endif
  MaskPortable(row.logits, mask, words, row.minus_infinity);
}

template <typename Bits>
Status ClassifyWith(Row<Bits> row, [[maybe_unused]] Simd simd) {
#if defined(__x86_64__)
  if (simd == Simd::kAvx512) return ClassifyAvx512(row);
  if (simd == Simd::kAvx2) return ClassifyAvx2(row);
#endif
  return Classify(row);
}

template <typename Bits>
bool MaskAndFindWith(Row<Bits> row, const uint32_t* mask, int64_t words,
                     [[maybe_unused]] Simd simd) {
#if defined(__x86_64__)
  if (simd >= Simd::kAvx2) return MaskAndFindAvx2(row, mask, words);
#endif
  return MaskAndFind<16>(row, mask, words);
}

// Masks the columns after the first `whole` words.
template <typename Bits>
void MaskTail(Row<Bits> row, const uint32_t* mask, int64_t words, int64_t whole) {
  const int64_t covered = std::min(words * 32, row.width);
  for (int64_t column = whole * 32; column < covered; ++column) {
    if ((mask[whole] >> (column % 32) & 1) == 0) row.logits[column] = row.minus_infinity;
  }
  std::fill(row.logits + covered, row.logits + row.width, row.minus_infinity);
}

// The first allowed token nearly always settles this, so it costs no pass over the logits.
template <typename Bits>
bool HasSurvivor(Row<Bits> row, const uint32_t* mask, int64_t words) {
  for (int64_t w = 0; w < words; ++w) {
    for (uint32_t allowed = mask[w]; allowed != 0; allowed &= allowed - 1) {
      const int64_t column = w * 32 + __builtin_ctz(allowed);
      if (column >= row.width) return false;
      if (row.logits[column] != row.minus_infinity) return true;
    }
  }
  return false;
}

template <typename Bits>
void MakeSafe(Row<Bits> row) {
  std::fill_n(row.logits, row.width, row.minus_infinity);
  row.logits[0] = 0;
}

// Not `__builtin_cpu_supports`, which is always false with the runtime of the wheel's compiler.
Simd DetectSimd() {
#if defined(__x86_64__)
  const auto has = [](uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; };
  uint32_t eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA) ||
      !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) {
    return Simd::kPortable;
  }
  // The operating system also has to save the wide registers when it switches threads.
  constexpr uint32_t kSaves256 = 0x06, kSaves512 = 0xE6;
  uint32_t saves;
  asm volatile("xgetbv" : "=a"(saves), "=d"(edx) : "c"(0));
  if (has(ebx, bit_AVX2 | bit_AVX512F | bit_AVX512BW) && has(saves, kSaves512)) {
    return Simd::kAvx512;
  }
  if (has(ebx, bit_AVX2) && has(saves, kSaves256)) return Simd::kAvx2;
#endif
  return Simd::kPortable;
}

}  // namespace

Simd BestSimd() {
  static const Simd best = DetectSimd();
  return best;
}

template <typename Bits>
Status MaskRow(Row<Bits> row, const uint32_t* mask, int64_t words, Simd simd) {
  if (!HasSurvivor(row, mask, words)) {
    MakeSafe(row);
    return kEmpty;
  }
  const int64_t whole = std::min(words, row.width / 32);
  MaskWords(row, mask, whole, simd);
  MaskTail(row, mask, words, whole);
  return kFine;
}

template <typename Bits>
Status ScreenRow(Row<Bits> row, Simd simd) {
  const Status status = ClassifyWith(row, simd);
  if (status != kFine) MakeSafe(row);
  return status;
}

template <typename Bits>
Status MaskAndScreenRow(Row<Bits> row, const uint32_t* mask, int64_t words, Simd simd) {
  const int64_t whole = std::min(words, row.width / 32);
  const Row<Bits> tail{row.logits + whole * 32, row.width - whole * 32, row.minus_infinity};
  if (ClassifyWith(tail, simd) == kNotFinite || MaskAndFindWith(row, mask, whole, simd)) {
    MakeSafe(row);
    return kNotFinite;
  }
  MaskTail(row, mask, words, whole);
  if (HasSurvivor(row, mask, words)) return kFine;
  MakeSafe(row);
  return kEmpty;
}

template Status MaskRow(Row<uint16_t>, const uint32_t*, int64_t, Simd);
template Status MaskRow(Row<uint32_t>, const uint32_t*, int64_t, Simd);
template Status ScreenRow(Row<uint16_t>, Simd);
template Status ScreenRow(Row<uint32_t>, Simd);
template Status MaskAndScreenRow(Row<uint16_t>, const uint32_t*, int64_t, Simd);
template Status MaskAndScreenRow(Row<uint32_t>, const uint32_t*, int64_t, Simd);

}  // namespace grammar_guard
