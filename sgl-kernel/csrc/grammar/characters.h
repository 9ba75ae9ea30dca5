// A class of characters, read one UTF-8 byte at a time.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/byte_set.h"

namespace grammar_guard {

// The start of a character of several bytes: its code point's high bits, and the bytes still to
// come. `bits` is kAnyEnding where every ending is allowed, so that such states are one.
struct PartialCharacter {
  static constexpr int32_t kAnyEnding = -1;
  int32_t bits, missing;
};

class Characters {
 public:
  using Ranges = std::vector<std::pair<int32_t, int32_t>>;

  // The ranges are inclusive, sorted and disjoint, and hold no surrogate.
  explicit Characters(Ranges ranges);

  static const ByteSet& Continuations();

  const Ranges& ranges() const { return ranges_; }
  const ByteSet& first() const { return first_; }
  int shortest() const;
  int longest() const;

  // First bytes that leave the same endings as `byte`, which is one of `first()`.
  ByteSet Alike(int byte) const;
  // `byte` is one of `first()`.
  PartialCharacter Begin(int byte) const;
  // `partial` is not kAnyEnding, here and below.
  ByteSet NextBytes(PartialCharacter partial) const;
  // `byte` is one of `NextBytes(partial)`.
  PartialCharacter Extend(PartialCharacter partial, int byte) const;

 private:
  // Code points that a partial character may still become, less the overlong forms.
  static std::pair<int32_t, int32_t> Span(PartialCharacter partial);
  Ranges::const_iterator FirstReaching(int32_t point) const;
  PartialCharacter Simplified(PartialCharacter partial) const;

  Ranges ranges_;
  ByteSet first_;
  ByteSet any_ending_[4];  // First bytes that take any 0, 1, 2 or 3 continuation bytes.
};

}  // namespace grammar_guard
