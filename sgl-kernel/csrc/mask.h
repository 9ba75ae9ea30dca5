// A stored row of a token bitmask.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace grammar_guard {

// Most masks allow few tokens. Those keep only the cache lines that allow any, which makes them
// cheap to keep, and quicker to write out than to copy.
class Mask {
 public:
  // Reuses the memory that this mask already has.
  void Assign(const uint32_t* row, int64_t words);

  void WriteTo(uint32_t* row, int64_t words) const;
  // The token must lie inside the row.
  bool Allows(int64_t token) const;

  bool operator==(const Mask& other) const;
  size_t hash() const { return hash_; }
  int64_t bytes() const {
    return sizeof(Mask) + (words_.capacity() + lines_.capacity()) * sizeof(uint32_t);
  }

 private:
  std::vector<uint32_t> words_;
  std::vector<uint32_t> lines_;  // Where each line of `words_` goes, unless it is kept whole.
  bool whole_ = false;
  size_t hash_ = 0;
};

}  // namespace grammar_guard
