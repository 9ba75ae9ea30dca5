#include "drafts/history.h"

#include <algorithm>

#include "drafts/letters.h"

namespace grammar_guard {
namespace {

constexpr size_t kFewestBuckets = 1 << 13;
constexpr int kMatchesPerEnding = 8;

}  // namespace

History::History(std::string_view prompt) {
  size_t buckets = kFewestBuckets;
  while (2 * buckets < prompt.size()) buckets *= 2;
  for (Index& index : indexes_) {
    index.latest.resize(buckets);
    index.earlier.resize(1);
  }
  Append(prompt);
}

void History::Append(std::string_view bytes) {
  const size_t start = text_.size();
  text_ += bytes;
  for (size_t i = 0; i < kEndings.size(); ++i) {
    Index& index = indexes_[i];
    index.earlier.resize(text_.size() + 1);
    // A place is indexed once a byte follows it.
    for (size_t end = std::max(start, kEndings[i]); end < text_.size(); ++end) {
      uint32_t& latest = index.latest[Bucket(text().substr(end - kEndings[i], kEndings[i]))];
      index.earlier[end] = latest;
      latest = end;
    }
  }
}

void History::Find(std::string_view text, Matches& out) const {
  for (size_t i = 0; i < kEndings.size(); ++i) {
    if (text.size() < kEndings[i]) continue;
    const Index& index = indexes_[i];
    uint32_t end = index.latest[Bucket(text.substr(text.size() - kEndings[i]))];
    for (int seen = 0; end != 0 && seen < kMatchesPerEnding; end = index.earlier[end], ++seen) {
      const size_t most = std::min({text.size(), size_t{end}, kContext});
      uint32_t length = 0;
      while (length < most && text_[end - 1 - length] == text[text.size() - 1 - length]) ++length;
      const auto is_same = [&](Match other) { return other.end == end; };
      if (length + 1 >= kEndings[i] && std::none_of(out.begin(), out.end(), is_same)) {
        out.Add({end, length});
      }
    }
  }
}

size_t History::Bucket(std::string_view ending) const {
  uint32_t hash = IsInWord(ending[0]) ? ending[0] : ' ';
  for (const uint8_t byte : ending.substr(1)) hash = hash * 257 + byte;
  return (hash * uint64_t{0x9E3779B97F4A7C15} >> 32) & (indexes_[0].latest.size() - 1);
}

}  // namespace grammar_guard
