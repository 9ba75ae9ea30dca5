// Interning: giving equal values one number, so that comparing numbers compares the values.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/arena.h"

namespace grammar_guard {

inline uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

template <typename Word>
uint64_t HashOf(const Word* words, size_t count, uint64_t seed = 0) {
  // The products do not wait for each other, so a long list hashes at the speed of memory.
  uint64_t sum = count;
  for (size_t i = 0; i < count; ++i) sum += Mix(i << 32, static_cast<uint32_t>(words[i]));
  return Mix(seed, sum);
}

// A hash table of numbers above 0. The values that they stand for are the caller's.
class NumberTable {
 public:
  explicit NumberTable(Meter& meter) : meter_(meter) { Resize(64); }

  // The number for which `is_it` holds, or 0 in the place where that number is to be written.
  template <typename IsIt>
  int32_t& Find(uint64_t hash, IsIt is_it) {
    if (2 * used_ >= slots_.size()) Resize(4 * slots_.size());
    const uint32_t tag = hash >> 32;
    for (size_t i = tag;; ++i) {
      Slot& slot = slots_[i & (slots_.size() - 1)];
      if (slot.number == 0) {
        slot.tag = tag;
        ++used_;
        return slot.number;
      }
      if (slot.tag == tag && is_it(slot.number)) return slot.number;
    }
  }

 private:
  struct Slot {
    uint32_t tag;
    int32_t number;
  };

  void Resize(size_t size) {
    meter_.Add((size - slots_.size()) * sizeof(Slot));
    std::vector<Slot> old(size);
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.number == 0) continue;
      size_t i = slot.tag;
      while (slots_[i & (size - 1)].number != 0) ++i;
      slots_[i & (size - 1)] = slot;
    }
  }

  Meter& meter_;
  std::vector<Slot> slots_;
  size_t used_ = 0;
};

// Numbers short lists of integers, or structs of them, from 1.
class Interner {
 public:
  Interner(Arena& arena, Meter& meter) : arena_(arena), numbers_(meter) {}

  int32_t Add(const int32_t* words, int32_t count) {
    int32_t& number = numbers_.Find(HashOf(words, count), [&](int32_t other) {
      return lists_[other][-1] == count && std::equal(words, words + count, lists_[other]);
    });
    if (number == 0) {
      int32_t* list = arena_.New<int32_t>(count + 1);
      list[0] = count;
      std::copy_n(words, count, list + 1);
      lists_.push_back(list + 1);
      number = lists_.size() - 1;
    }
    return number;
  }
  const int32_t* operator[](int32_t number) const { return lists_[number]; }
  const int32_t* End(int32_t number) const { return lists_[number] + lists_[number][-1]; }

  template <typename Record>
  int32_t Add(const Record& record) {
    static_assert(std::has_unique_object_representations_v<Record>);
    int32_t words[sizeof(Record) / 4];
    std::memcpy(words, &record, sizeof(Record));
    return Add(words, sizeof(Record) / 4);
  }
  template <typename Record>
  Record Get(int32_t number) const {
    Record record;
    std::memcpy(static_cast<void*>(&record), lists_[number], sizeof(Record));
    return record;
  }

 private:
  Arena& arena_;
  NumberTable numbers_;
  std::vector<const int32_t*> lists_{nullptr};
};

}  // namespace grammar_guard
