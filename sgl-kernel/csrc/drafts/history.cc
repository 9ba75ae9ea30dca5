#include "drafts/history.h"

#include <algorithm>

#include "base/contains.h"
#include "drafts/markers.h"

namespace grammar_guard {
namespace {

constexpr size_t kFewestBuckets = 1 << 13;
constexpr int kMatchesPerEnding = 8;
// Every history starts with the shapes that standards give to common values.
constexpr std::string_view kCommonText =
    "\"1234567890\"\"1.0.0\"\"https://www.a.com/\"\"2024-12-31\"\"2025-01-01T00:00:00Z\"";

uint8_t ShapeOf(uint8_t byte) { return IsDigit(byte) ? '0' : byte; }

}  // namespace

History::History(const Tokens& tokens, const std::vector<int64_t>& prompt) : tokens_(tokens) {
  size_t buckets = kFewestBuckets;
  while (buckets < 2 * prompt.size()) buckets *= 2;
  for (Index& index : indexes_) index.latest.resize(buckets);
  AppendText(kCommonText);
  for (const int64_t token : prompt) Append(token);
}

void History::Append(int64_t token) {
  AppendText(TextOf(tokens_, token));
  if (markers_.size() < kMostMarkers && IsMarker(tokens_, token) && !Contains(markers_, token)) {
    markers_.push_back(token);
  }
}

void History::AppendText(std::string_view bytes) {
  const size_t start = text_.size();
  text_ += bytes;
  for (size_t i = 0; i < kEndings.size(); ++i) {
    Index& index = indexes_[i];
    index.earlier.resize(text_.size() + 1);
    // A place is indexed once a byte follows it.
    for (size_t end = std::max(start, kEndings[i]); end < text_.size(); ++end) {
      uint32_t& latest = index.latest[Bucket(i, text().substr(end - kEndings[i], kEndings[i]))];
      index.earlier[end] = latest;
      latest = end;
    }
  }
}

void History::Find(std::string_view text, Matches& out) const {
  for (size_t i = 0; i < kEndings.size(); ++i) {
    if (text.size() < kEndings[i]) continue;
    const Index& index = indexes_[i];
    uint32_t end = index.latest[Bucket(i, text.substr(text.size() - kEndings[i]))];
    for (int seen = 0; end != 0 && seen < kMatchesPerEnding; end = index.earlier[end], ++seen) {
      const size_t most = std::min({text.size(), size_t{end}, kContext});
      const auto ours = text_.rend() - end;
      const auto alike = [](char a, char b) { return ShapeOf(a) == ShapeOf(b); };
      const uint32_t length = std::mismatch(ours, ours + most, text.rbegin()).first - ours;
      const uint32_t shape = std::mismatch(ours, ours + most, text.rbegin(), alike).first - ours;
      const auto is_same = [&](Match other) { return other.end == end; };
      const bool is_long = (i == kByShape ? shape : length) + 1 >= kEndings[i];
      if (is_long && std::none_of(out.begin(), out.end(), is_same)) out.Add({end, length, shape});
    }
  }
}

size_t History::Bucket(size_t index, std::string_view ending) const {
  const auto read = [&](uint8_t byte) { return index == kByShape ? ShapeOf(byte) : byte; };
  uint32_t hash = IsInWord(ending[0]) ? read(ending[0]) : ' ';
  for (const uint8_t byte : ending.substr(1)) hash = hash * 257 + read(byte);
  return (hash * uint64_t{0x9E3779B97F4A7C15} >> 32) & (indexes_[0].latest.size() - 1);
}

}  // namespace grammar_guard
