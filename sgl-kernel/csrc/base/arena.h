#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include "base/usage.h"

namespace grammar_guard {

// Memory that never moves, and is freed all at once.
class Arena {
 public:
  explicit Arena(Meter& meter) : meter_(meter) {}

  // The values are zeroed.
  template <typename T>
  T* New(size_t count = 1) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= 8);
    const size_t bytes = (count * sizeof(T) + 7) / 8 * 8;
    if (bytes > left_) {
      left_ = std::max(bytes, size_t{4096} << std::min<size_t>(blocks_.size(), 3));
      next_ = blocks_.emplace_back(new char[left_]).get();
      meter_.Add(left_);
    }
    T* values = reinterpret_cast<T*>(next_);
    std::uninitialized_value_construct_n(values, count);
    next_ += bytes;
    left_ -= bytes;
    return values;
  }

 private:
  Meter& meter_;
  std::vector<std::unique_ptr<char[]>> blocks_;
  char* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace grammar_guard
