#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace grammar_guard {

// Copies numbered values that refer to each other, without recursion, since a chain may be long.
//
// `copy(number, copy_of)` returns the number of the value's copy. `copy_of(part)` replaces a number
// with that of its copy. Where it returns false, there is none yet: `copy` then returns nothing,
// and is called again later.
template <typename Copy>
int32_t CopyGraph(int32_t root, std::unordered_map<int32_t, int32_t>& copies, Copy copy) {
  std::vector<int32_t> open{root};
  const auto copy_of = [&](int32_t& part) {
    const auto found = copies.find(part);
    if (found == copies.end()) return open.push_back(part), false;
    return part = found->second, true;
  };
  while (!open.empty()) {
    const int32_t number = open.back();
    if (copies.count(number)) {
      open.pop_back();
    } else if (const std::optional<int32_t> made = copy(number, copy_of)) {
      copies[number] = *made;
    }
  }
  return copies[root];
}

}  // namespace grammar_guard
