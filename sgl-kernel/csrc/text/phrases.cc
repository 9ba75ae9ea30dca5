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
    if (states_[state].phrase_bytes) continue;
    const auto [first, last, depth] = groups[state];
    states_[state].child = states_.size();
    for (size_t begin = first, end; begin < last; begin = end) {
      const uint8_t byte = sorted[begin][depth];
      for (end = begin + 1; end < last && uint8_t(sorted[end][depth]) == byte;) ++end;
      const int32_t fallback = state == 0 ? 0 : Follow(states_[state].fallback, byte);
      if (state == 0) from_start_[byte] = states_.size();
      const int32_t shorter = states_[fallback].phrase_bytes;
      const int32_t own = sorted[begin].size() == depth + 1 ? depth + 1 : 0;
      states_.push_back({0, 0, fallback, shorter ? shorter : own});
      bytes_.push_back(byte);
      groups.push_back({begin, end, depth + 1});
      ++states_[state].children;
    }
  }
}

std::optional<std::string> Phrases::CleanStretches(std::string_view text, size_t most_bytes) const {
  const auto is_inside_character = [&](size_t at) { return (text[at] & 0xC0) == 0x80; };
  std::string stretches;
  size_t start = 0;
  for (size_t at = 0, state = 0; at < text.size() && stretches.size() <= most_bytes; ++at) {
    state = Follow(state, text[at]);
    if (!states_[state].phrase_bytes) continue;
    // One stretch ends before the phrase's last character, and the next begins after its first.
    size_t end = at;
    while (end > start && is_inside_character(end)) --end;
    stretches.append(text.substr(start, end - start)) += kSeparator;
    start = at + 2 - states_[state].phrase_bytes;
    while (start <= at && is_inside_character(start)) ++start;
    while (states_[state].phrase_bytes) state = states_[state].fallback;
  }
  stretches.append(text.substr(start));
  return stretches.size() <= most_bytes ? std::optional(std::move(stretches)) : std::nullopt;
}

}  // namespace grammar_guard
