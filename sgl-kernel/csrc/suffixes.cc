#include "suffixes.h"

#include <algorithm>

namespace grammar_guard {
namespace {

constexpr size_t kCrowd = 4096;

}  // namespace

Suffixes::Suffixes(const Tokens& tokens, const ByteSet& alphabet) : alphabet_(alphabet) {
  std::array<std::vector<std::string_view>, 256> found;
  for (int64_t token = 0; token < tokens.size(); ++token) {
    for (std::string_view rest = tokens[token]; !rest.empty(); rest.remove_prefix(1)) {
      const uint8_t first = rest[0];
      if (found[first].size() < kCrowd) found[first].push_back(rest);
      if (!alphabet[first]) break;
    }
  }
  for (int first = 0; first < 256; ++first) {
    crowded_[first] = found[first].size() == kCrowd;
    if (crowded_[first]) continue;
    std::sort(found[first].begin(), found[first].end());
    std::string_view last;
    for (std::string_view text : found[first]) {
      if (text == last) continue;
      const auto fork = std::mismatch(text.begin(), text.end(), last.begin(), last.end()).first;
      lists_[first].push_back({text, static_cast<size_t>(fork - text.begin())});
      last = text;
    }
    lists_[first].shrink_to_fit();
  }
}

}  // namespace grammar_guard
