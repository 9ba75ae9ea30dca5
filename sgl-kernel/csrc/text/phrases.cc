#include "text/phrases.h"

#include <algorithm>

namespace grammar_guard {

Phrases::Phrases(std::string_view separated) {
  std::vector<std::string_view> sorted;
  for (size_t at = 0, end; at < separated.size(); at = end + 1) {
    end = std::min(separated.find(kSeparator, at), separated.size());
    if (end > at) sorted.push_back(separated.substr(at, end - at));
  }
  std::sort(sorted.begin(), sorted.end());

  // By state, the phrases that begin with it. Shorter states come first, so fallbacks are ready.
  struct Group {
    size_t begin, end, depth;
  };
  std::vector<Group> groups{{0, sorted.size(), 0}};
  for (size_t state = 0; state < groups.size(); ++state) {
    if (states_[state].ends_phrase) continue;
    const auto [first, last, depth] = groups[state];
    states_[state].child = states_.size();
    for (size_t begin = first, end; begin < last; begin = end) {
      const uint8_t byte = sorted[begin][depth];
      for (end = begin + 1; end < last && uint8_t(sorted[end][depth]) == byte;) ++end;
      const int32_t fallback = state == 0 ? 0 : Follow(states_[state].fallback, byte);
      if (state == 0) from_start_[byte] = states_.size();
      const bool ends_phrase = sorted[begin].size() == depth + 1 || states_[fallback].ends_phrase;
      states_.push_back({0, 0, fallback, ends_phrase});
      bytes_.push_back(byte);
      groups.push_back({begin, end, depth + 1});
      ++states_[state].children;
    }
  }
}

}  // namespace grammar_guard
