// Corrects the drafts' chances by how often earlier drafts of about the same chance were right.
#pragma once

#include <algorithm>
#include <array>

namespace grammar_guard {

class Calibration {
 public:
  void Record(float chance, bool was_right) {
    Sums& sums = sums_[Bucket(chance)];
    const float kept = sums.expected > kMemory ? 0.5 : 1;
    sums = {kept * sums.expected + chance, kept * sums.right + was_right};
  }
  float Corrected(float chance) const {
    const Sums& sums = sums_[Bucket(chance)];
    return std::min(1.f, chance * sums.right / sums.expected);
  }

 private:
  // In drafts that were expected to be right: what the priors count for, and what is remembered.
  static constexpr float kPrior = 4, kMemory = 200;
  static constexpr int kBuckets = 6;

  struct Sums {
    float expected = kPrior, right = kPrior;
  };
  static int Bucket(float chance) { return std::clamp(int(chance * kBuckets), 0, kBuckets - 1); }

  std::array<Sums, kBuckets> sums_;
};

}  // namespace grammar_guard
