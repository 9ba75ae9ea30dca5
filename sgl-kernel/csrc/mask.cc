#include "mask.h"

#include <algorithm>

namespace grammar_guard {
namespace {

// Words tested for zero at once.
constexpr int64_t kStretch = 32;
// A mask is kept whole once more than one word in this many allows something.
constexpr int64_t kSparseShare = 8;

// Two running sums, the second of the first, so that place counts. It need not resist attack: a
// collision costs one comparison.
size_t Checksum(const std::vector<uint32_t>& words) {
  uint64_t sum = 0, sums = 0;
  for (uint32_t word : words) sums += sum += word;
  return sums * 0x9E3779B97F4A7C15u + sum;
}

}  // namespace

Mask::Mask(const uint32_t* row, int64_t words) {
  const size_t most = words / kSparseShare;
  for (int64_t start = 0; start < words && places_.size() <= most; start += kStretch) {
    if (start + kStretch <= words) {
      uint32_t any = 0;
      for (int64_t i = 0; i < kStretch; ++i) any |= row[start + i];
      if (any == 0) continue;
    }
    for (int64_t place = start; place < std::min(start + kStretch, words); ++place) {
      if (row[place] != 0) places_.push_back(place);
    }
  }
  whole_ = places_.size() > most;
  if (whole_) {
    places_ = std::vector<uint32_t>();
    words_.assign(row, row + words);
  } else {
    words_.reserve(places_.size());
    for (uint32_t place : places_) words_.push_back(row[place]);
  }
  hash_ = Checksum(words_) + 31 * Checksum(places_);
}

void Mask::WriteTo(uint32_t* row, int64_t words) const {
  if (whole_) {
    std::copy(words_.begin(), words_.end(), row);
    return;
  }
  std::fill_n(row, words, 0);
  for (size_t i = 0; i < places_.size(); ++i) row[places_[i]] = words_[i];
}

bool Mask::Allows(int64_t token) const {
  size_t index = token / 32;
  if (!whole_) {
    const auto place = std::lower_bound(places_.begin(), places_.end(), index);
    if (place == places_.end() || *place != index) return false;
    index = place - places_.begin();
  }
  return words_[index] >> (token % 32) & 1;
}

}  // namespace grammar_guard
