#pragma once

#include <cstdint>
#include <vector>

#include "masks/mask.h"

namespace grammar_guard {

// A fixed number of rows, each holding one mask as bits. A mask's number is its row. A step names
// its masks by number, and only the rows that it changed have to be sent to the device.
class MaskPool {
 public:
  // `rows` is `count` rows of `words`, zeroed. It outlives the pool.
  MaskPool(uint32_t* rows, int32_t count, int32_t words)
      : rows_(rows), words_(words), slots_(count) {}

  // The rows of earlier steps may be given to other masks from here on.
  void BeginStep() { ++step_; }

  // A step may ask for at most as many masks as the pool has rows.
  int32_t NumberOf(const Mask& mask);

  bool Allows(int32_t number, int64_t token) const {
    const uint32_t* row = rows_ + int64_t{number} * words_;
    return token >= 0 && token < 32 * int64_t{words_} && row[token >> 5] >> (token & 31) & 1;
  }

  // The rows that have changed since it was last asked.
  std::vector<int32_t> TakeChanged();

 private:
  struct Slot {
    MaskPtr mask;
    uint64_t step = 0;  // The last that used it.
    bool was_reused = false, has_changed = false;
  };

  uint32_t* rows_;
  int32_t words_;
  std::vector<Slot> slots_;
  std::vector<int32_t> changed_;
  size_t hand_ = 0;
  uint64_t step_ = 1;
};

}  // namespace grammar_guard
