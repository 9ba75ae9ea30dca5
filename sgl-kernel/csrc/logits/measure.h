// Masks and screens one row of fp32 logits, and measures in the same pass what the mask takes away.
#pragma once

#include "logits/logits.h"

namespace grammar_guard {

// Of a row before its mask. A total is the sum of exp(logit - peak).
struct Sums {
  float peak, total, allowed_peak, allowed_total;
};

// Does what `MaskAndScreenRow` does. It also writes `sums`, and each allowed logit to its column of
// `kept`. Both mean nothing for a row that is not kFine.
Status MaskAndMeasureRow(float* logits, int64_t width, const uint32_t* mask, int64_t words,
                         Sums& sums, float* kept, Simd simd);

}  // namespace grammar_guard
