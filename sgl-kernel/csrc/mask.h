// A stored row of a token bitmask.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace grammar_guard {

// Most masks allow few tokens. Those keep only their non-zero words, which makes them cheap to
// hash and to keep, and quicker to write out than to copy.
class Mask {
 public:
  Mask(const uint32_t* row, int64_t words);

  void WriteTo(uint32_t* row, int64_t words) const;
  // The token must lie inside the row.
  bool Allows(int64_t token) const;

  bool operator==(const Mask& other) const {
    return hash_ == other.hash_ && words_ == other.words_ && places_ == other.places_;
  }
  size_t hash() const { return hash_; }
  int64_t bytes() const { return sizeof(Mask) + (words_.capacity() + places_.capacity()) * 4; }

 private:
  std::vector<uint32_t> words_;
  std::vector<uint32_t> places_;  // Where each word goes. Empty in a mask that is kept whole.
  bool whole_;
  size_t hash_ = 0;
};

}  // namespace grammar_guard
