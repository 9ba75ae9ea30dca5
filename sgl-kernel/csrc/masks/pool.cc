#include "masks/pool.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace grammar_guard {

int32_t MaskPool::NumberOf(const Mask& mask) {
  if (static_cast<size_t>(mask.number) < slots_.size() && slots_[mask.number].mask.get() == &mask) {
    slots_[mask.number].step = step_;
    slots_[mask.number].was_reused = true;
    return mask.number;
  }
  // The clock algorithm: a row that was used again is passed over once.
  for (size_t tries = 0;; ++tries) {
    Check(tries <= 2 * slots_.size(), "the step has more masks than the pool has rows");
    if (++hand_ >= slots_.size()) hand_ = 0;
    if (slots_[hand_].step != step_ && !std::exchange(slots_[hand_].was_reused, false)) break;
  }
  Slot& slot = slots_[hand_];
  uint32_t* row = rows_ + hand_ * words_;
  if (!slot.has_changed) changed_.push_back(hand_);
  if (slot.mask && slot.mask->is_wide) {
    std::fill_n(row, words_, 0);
  } else if (slot.mask) {
    slot.mask->RemoveFrom(row);
  }
  mask.AddTo(row);
  slot = {mask.shared_from_this(), step_, false, true};
  return mask.number = hand_;
}

std::vector<int32_t> MaskPool::TakeChanged() {
  for (const int32_t row : changed_) slots_[row].has_changed = false;
  return std::exchange(changed_, {});
}

}  // namespace grammar_guard
