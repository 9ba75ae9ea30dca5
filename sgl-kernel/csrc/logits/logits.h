// Masking and screening one row of logits. Logits are handled as bit patterns, never as floats, so
// an allowed NaN keeps its payload and fp16 needs no hardware support.
#pragma once

#include <cstdint>

namespace grammar_guard {

// Ordered: a CPU that has one has those before it. kAvx2 includes FMA.
enum class Simd { kPortable, kAvx2, kAvx512 };

enum Status : int32_t { kFine = 0, kEmpty = 1, kNotFinite = 2 };

Simd BestSimd();

// `Bits` is uint32_t for fp32, and uint16_t for fp16 and bf16.
template <typename Bits>
struct Row {
  Bits* logits;
  int64_t width;
  Bits minus_infinity;
};

// All leave a row that is not kFine with 0.0 at column 0 and -inf elsewhere.
template <typename Bits>
Status MaskRow(Row<Bits> row, const uint32_t* mask, int64_t words, Simd simd);
template <typename Bits>
Status ScreenRow(Row<Bits> row, Simd simd);
// `ScreenRow` and then `MaskRow`, in one pass over the logits.
template <typename Bits>
Status MaskAndScreenRow(Row<Bits> row, const uint32_t* mask, int64_t words, Simd simd);

}  // namespace grammar_guard
