// A hash map from three integers to a fourth. It is open-addressed because every byte of every
// token costs a look-up, and because its size in memory is then known exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace grammar_guard {

class TripleMap {
 public:
  static constexpr int32_t kAbsent = std::numeric_limits<int32_t>::min();

  int32_t Find(int32_t a, int32_t b, int32_t c) const { return slots_[Place(a, b, c)].value; }

  // The key must be absent.
  void Insert(int32_t a, int32_t b, int32_t c, int32_t value) {
    if (++size_ * 2 > slots_.size()) {
      std::vector<Slot> old(slots_.size() * 2);
      old.swap(slots_);
      for (const Slot& slot : old) {
        if (slot.value != kAbsent) slots_[Place(slot.a, slot.b, slot.c)] = slot;
      }
    }
    slots_[Place(a, b, c)] = {a, b, c, value};
  }

  int64_t bytes() const { return slots_.size() * sizeof(Slot); }

 private:
  struct Slot {
    int32_t a = 0, b = 0, c = 0, value = kAbsent;
  };

  size_t Place(int32_t a, int32_t b, int32_t c) const {
    uint64_t hash = a * 0x9E3779B97F4A7C15u + b * 0xC2B2AE3D27D4EB4Fu + c * 0xD6E8FEB86659FD93u;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    for (size_t place = hash >> 32;; ++place) {
      place &= slots_.size() - 1;
      const Slot& slot = slots_[place];
      if (slot.value == kAbsent || (slot.a == a && slot.b == b && slot.c == c)) return place;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
};

}  // namespace grammar_guard
