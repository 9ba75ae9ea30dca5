#include "grammar/characters.h"

#include <algorithm>

#include "base/check.h"

namespace grammar_guard {
namespace {

constexpr int32_t kLowest[] = {0, 0x80, 0x800, 0x10000, 0x110000};  // By continuation bytes.
constexpr int kLeadMarker[] = {0, 0xC0, 0xE0, 0xF0};

int Trailing(int32_t point) {
  return (point >= kLowest[1]) + (point >= kLowest[2]) + (point >= kLowest[3]);
}

PartialCharacter FromLead(int byte) {
  const int missing = (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
  return {byte - kLeadMarker[missing], missing};
}

}  // namespace

Characters::Characters(Ranges ranges) : ranges_(std::move(ranges)) {
  Check(!ranges_.empty(), "a class has no character");
  int32_t last = -1;
  for (const auto& [low, high] : ranges_) {
    Check(last < low && low <= high && high < kLowest[4] && (high < 0xD800 || low > 0xDFFF),
          "a class has a bad range");
    last = high;
    for (int missing = Trailing(low); missing <= Trailing(high); ++missing) {
      const int shift = 6 * missing;
      const int32_t from = std::max(low, kLowest[missing]);
      const int32_t to = std::min(high, kLowest[missing + 1] - 1);
      for (int32_t bits = from >> shift; bits <= to >> shift; ++bits) {
        first_.Add(kLeadMarker[missing] + bits);
        if (from <= bits << shift && ((bits + 1) << shift) - 1 <= to) {
          any_ending_[missing].Add(kLeadMarker[missing] + bits);
        }
      }
    }
  }
}

const ByteSet& Characters::Continuations() {
  static const ByteSet bytes = ByteSet::Range(0x80, 0xBF);
  return bytes;
}

int Characters::shortest() const { return 1 + Trailing(ranges_.front().first); }
int Characters::longest() const { return 1 + Trailing(ranges_.back().second); }

ByteSet Characters::Alike(int byte) const {
  const ByteSet& group = any_ending_[FromLead(byte).missing];
  return group.Has(byte) ? group : ByteSet::Of(byte);
}

PartialCharacter Characters::Begin(int byte) const {
  const PartialCharacter partial = FromLead(byte);
  if (!any_ending_[partial.missing].Has(byte)) return partial;
  return {PartialCharacter::kAnyEnding, partial.missing};
}

ByteSet Characters::NextBytes(PartialCharacter partial) const {
  const auto [low, high] = Span(partial);
  const int shift = 6 * (partial.missing - 1);
  ByteSet bytes;
  for (auto range = FirstReaching(low); range != ranges_.end() && range->first <= high; ++range) {
    bytes |= ByteSet::Range(0x80 | (std::max(range->first, low) >> shift & 63),
                            0x80 | (std::min(range->second, high) >> shift & 63));
  }
  return bytes;
}

PartialCharacter Characters::Extend(PartialCharacter partial, int byte) const {
  return Simplified({partial.bits << 6 | (byte & 63), partial.missing - 1});
}

std::pair<int32_t, int32_t> Characters::Span(PartialCharacter partial) {
  const int shift = 6 * partial.missing;
  return {std::max(partial.bits << shift, kLowest[partial.missing]),
          ((partial.bits + 1) << shift) - 1};
}

Characters::Ranges::const_iterator Characters::FirstReaching(int32_t point) const {
  return std::partition_point(ranges_.begin(), ranges_.end(),
                              [&](const auto& range) { return range.second < point; });
}

PartialCharacter Characters::Simplified(PartialCharacter partial) const {
  const auto [low, high] = Span(partial);
  const auto range = FirstReaching(low);
  const bool is_whole = range != ranges_.end() && range->first <= low && range->second >= high;
  return {is_whole ? PartialCharacter::kAnyEnding : partial.bits, partial.missing};
}

}  // namespace grammar_guard
