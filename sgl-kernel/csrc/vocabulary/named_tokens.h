// Where a control token that a grammar spells may stand for its text. Every engine asks here.
#pragma once

#include <string>
#include <string_view>

namespace grammar_guard {

// It may wherever its text is allowed, except as the content of a quoted string, where a tool tag
// would only be data. That is a place that takes the same characters in another order, no made-up
// escape, and either a backslash or a closing quote. In other open text the token stays allowed,
// since there it may be a trigger or an end tag.
//
// `takes(bytes)` says whether the text may go on with these bytes.
template <typename Takes>
bool MayStandForItsText(std::string_view text, Takes takes) {
  if (!takes(text)) return false;
  size_t first = 1;
  while (first < text.size() && (text[first] & 0xC0) == 0x80) ++first;
  const std::string shuffled = std::string(text.substr(first)).append(text.substr(0, first));
  const bool is_open_text = shuffled != text && takes(shuffled);
  return !is_open_text || takes("\\q") || !(takes("\\") || takes(shuffled + '"'));
}

}  // namespace grammar_guard
