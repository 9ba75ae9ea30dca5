// Follows the JSON in a reply, to know what kind of thing comes next and with what whitespace.
//
// It guides guesses and decides nothing. It takes any text: what is not JSON puts it outside.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/small_vector.h"

namespace grammar_guard {

// A run of whitespace: perhaps a line break, and then blanks.
struct Gap {
  bool breaks = false;
  uint8_t blanks = 0;
};

// How a reply lays out its JSON. Each number is -1 until the reply has shown it.
struct Layout {
  int8_t objects_break = -1, arrays_break = -1;  // Whether each item has its own line.
  int8_t indent = -1;                            // Blanks for each level.
  int8_t after_colon = -1, after_comma = -1;     // Blanks.
  bool pads_braces = false, uses_tabs = false;
};

class JsonPosition {
 public:
  enum Place : uint8_t {
    kOutside,
    kBeforeKey,
    kKey,
    kAfterKey,
    kBeforeValue,
    kString,
    kWord,  // A number, `true`, `false` or `null`.
    kAfterValue,
  };
  struct LikelyGap {
    Gap gap;
    float chance;
  };
  using LikelyGaps = SmallVector<LikelyGap, 4>;

  explicit JsonPosition(Layout layout = {}) : layout_(layout) {}

  void Step(uint8_t byte);

  Place place() const { return place_; }
  const Layout& layout() const { return layout_; }
  // Bytes so far in the key, string or word.
  int length() const { return length_; }
  bool is_escaped() const { return is_escaped_; }
  int depth() const { return depth_; }
  bool IsBeforeItem() const { return place_ == kBeforeKey || place_ == kBeforeValue; }
  bool IsAfterItem() const { return place_ == kWord || place_ == kAfterValue; }
  bool HasJustOpened() const { return mark_ == '{' || mark_ == '['; }
  char Closer() const { return Inner().is_array ? ']' : '}'; }

  // The whitespace before a key or value, and before the closing bracket.
  void GapsBeforeItem(LikelyGaps& out) const;
  Gap GapBeforeCloser() const;
  // Appends what `gap` adds to the whitespace so far. False if it does not begin with that.
  bool Finish(Gap gap, std::string& out) const;

 private:
  struct Container {
    bool is_array = false, breaks = false;
    uint8_t indent = 0;
  };
  // Deeper containers take the places of the outermost.
  static constexpr int kLevels = 16;

  Container& Inner() { return containers_[depth_ % kLevels]; }
  const Container& Inner() const { return containers_[depth_ % kLevels]; }
  const Container& Outer() const { return containers_[(depth_ + kLevels - 1) % kLevels]; }
  void StepBetweenTokens(uint8_t byte);
  void LearnFromGap();

  Layout layout_;
  Place place_ = kOutside;
  bool is_escaped_ = false;
  char mark_ = 0;  // The `{`, `[`, `,` or `:` before the whitespace so far, if any.
  Gap gap_;
  uint16_t length_ = 0, depth_ = 0;
  std::array<Container, kLevels> containers_;
};

}  // namespace grammar_guard
