// What the replies to each grammar have chosen so far. This is all that requests share. It holds
// counts of a grammar's own literals and a few sizes of whitespace, and never a reply's text.
#pragma once

#include <cstdint>
#include <vector>

#include "base/interner.h"
#include "drafts/json_position.h"

namespace grammar_guard {

// A table of fixed size, in which a new key takes the place of an old one.
template <typename Value, size_t kSlots>
class LossyTable {
 public:
  Value Get(uint64_t key) const {
    const Slot& slot = slots_[key % kSlots];
    return slot.key == key ? slot.value : Value{};
  }
  void Set(uint64_t key, Value value) { slots_[key % kSlots] = {key, value}; }

 private:
  struct Slot {
    uint64_t key = 0;
    Value value{};
  };
  std::vector<Slot> slots_{kSlots};
};

// The keys are hashes.
struct Habits {
  LossyTable<float, limits::kDraftCounts> counts;     // By grammar, place in it, and literal.
  LossyTable<Layout, limits::kDraftLayouts> layouts;  // By grammar.
};

}  // namespace grammar_guard
