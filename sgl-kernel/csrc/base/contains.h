#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace grammar_guard {

inline bool Contains(const std::vector<int32_t>& ids, int64_t id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}

}  // namespace grammar_guard
