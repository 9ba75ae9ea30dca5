#include "drafts/json_position.h"

#include <algorithm>

#include "drafts/letters.h"

namespace grammar_guard {
namespace {

constexpr int kMostBlanks = 64;

// The chance of something that the reply has shown to be so (above 0) or not (0), or has not shown.
float Chance(int shown, float otherwise) { return shown < 0 ? otherwise : shown ? 1 : 0; }

}  // namespace

void JsonPosition::Step(uint8_t byte) {
  length_ += length_ < UINT16_MAX;
  if (place_ == kKey || place_ == kString) {
    if (IsLineBreak(byte)) *this = JsonPosition(layout_);
    if (byte == '"' && !is_escaped_) place_ = place_ == kKey ? kAfterKey : kAfterValue;
    is_escaped_ = byte == '\\' && !is_escaped_;
    return;
  }
  if (place_ == kWord) {
    if (IsInWord(byte) || byte == '.' || byte == '-' || byte == '+') return;
    place_ = kAfterValue;
  }
  if (IsLineBreak(byte)) {
    gap_ = {true, 0};
  } else if (IsBlank(byte)) {
    gap_.blanks += gap_.blanks < kMostBlanks;
    if (gap_.breaks && place_ != kOutside) layout_.uses_tabs = byte == '\t';
  } else {
    StepBetweenTokens(byte);
  }
}

void JsonPosition::StepBetweenTokens(uint8_t byte) {
  const bool closes = place_ != kOutside && byte == Closer();
  if (!closes) LearnFromGap();
  gap_ = {};
  mark_ = length_ = 0;
  if (closes) {
    place_ = --depth_ == 0 ? kOutside : kAfterValue;
  } else if ((byte == '{' || byte == '[') && (place_ == kOutside || place_ == kBeforeValue)) {
    const uint8_t indent = Inner().indent;
    ++depth_;
    Inner() = {byte == '[', false, indent};
    place_ = byte == '[' ? kBeforeValue : kBeforeKey;
    mark_ = byte;
  } else if ((byte == ',' && place_ == kAfterValue) || (byte == ':' && place_ == kAfterKey)) {
    place_ = byte == ':' || Inner().is_array ? kBeforeValue : kBeforeKey;
    mark_ = byte;
  } else if (byte == '"' && (place_ == kBeforeKey || place_ == kBeforeValue)) {
    place_ = place_ == kBeforeKey ? kKey : kString;
  } else if (place_ == kBeforeValue && (IsInWord(byte) || byte == '-')) {
    place_ = kWord;
    length_ = 1;
  } else if (place_ != kOutside) {
    *this = JsonPosition(layout_);
  }
}

void JsonPosition::LearnFromGap() {
  if (mark_ == 0) return;
  if (mark_ == ':') {
    if (!gap_.breaks) layout_.after_colon = gap_.blanks;
    return;
  }
  Inner().breaks = gap_.breaks;
  if (gap_.breaks) Inner().indent = gap_.blanks;
  if (mark_ == ',') {
    if (!gap_.breaks) layout_.after_comma = gap_.blanks;
    return;
  }
  (mark_ == '[' ? layout_.arrays_break : layout_.objects_break) = gap_.breaks;
  if (gap_.breaks) layout_.indent = std::max(gap_.blanks - Outer().indent, 0);
  if (mark_ == '{' && !gap_.breaks) layout_.pads_braces = gap_.blanks > 0;
}

void JsonPosition::GapsBeforeItem(LikelyGaps& out) const {
  const auto add = [&](bool breaks, int blanks, float chance) {
    if (chance > 0) out.Add({{breaks, static_cast<uint8_t>(blanks)}, chance});
  };
  if (mark_ == ',' && Inner().breaks) return add(true, Inner().indent, 1);
  if (!HasJustOpened()) {
    const bool follows_colon = mark_ == ':' || layout_.after_comma < 0;
    const float spaced = Chance(follows_colon ? layout_.after_colon : layout_.after_comma, 0.85);
    add(false, 1, spaced);
    return add(false, 0, 1 - spaced);
  }
  float breaks = Chance(layout_.objects_break, 0.5);
  if (mark_ == '[' && breaks > 0) breaks *= layout_.arrays_break == 0 ? 0.3 : 0.8;
  if (gap_.breaks) breaks = 1;
  if (layout_.indent >= 0) {
    add(true, Inner().indent + layout_.indent, breaks);
  } else {
    add(true, Inner().indent + 2, 0.6 * breaks);
    add(true, Inner().indent + 4, 0.4 * breaks);
  }
  add(false, mark_ == '{' && layout_.pads_braces, 1 - breaks);
}

Gap JsonPosition::GapBeforeCloser() const {
  if (Inner().breaks) return {true, Outer().indent};
  return {false, !Inner().is_array && layout_.pads_braces};
}

bool JsonPosition::Finish(Gap gap, std::string& out) const {
  if (gap.breaks == gap_.breaks ? gap.blanks < gap_.blanks : gap_.breaks || gap_.blanks > 0) {
    return false;
  }
  if (gap.breaks && !gap_.breaks) out += '\n';
  out.append(gap.blanks - gap_.blanks, gap.breaks && layout_.uses_tabs ? '\t' : ' ');
  return true;
}

}  // namespace grammar_guard
