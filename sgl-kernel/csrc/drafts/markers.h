// A *marker* is a token that a tokenizer takes whole, whatever stands beside it: a control token,
// or an added one such as `<tool_call>`. In the drafter's texts it stands as a *code*: the byte
// 0xFF, which no UTF-8 has, and then its id in three bytes.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "drafts/letters.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

constexpr char kCodeStart = '\xff';
constexpr size_t kCodeSize = 4;

inline std::string CodeOf(int32_t token) {
  const auto part = [&](int shift) { return static_cast<char>(0x80 | (token >> shift & 0x7F)); };
  return {kCodeStart, part(14), part(7), part(0)};
}

// Training gives no token a bracket on both sides of a word.
inline bool IsMarker(const Tokens& tokens, int64_t token) {
  const TokenKind kind = tokens.KindOf(token);
  if (kind != TokenKind::kText) return kind != TokenKind::kPadding;
  const std::string_view bytes = tokens.BytesOf(token);
  if (bytes.size() < 3 || (bytes[0] != '<' && bytes[0] != '[')) return false;
  return (bytes.back() == '>' || bytes.back() == ']') &&
         std::any_of(bytes.begin(), bytes.end(), IsLetter);
}

// The marker whose code begins the text, or -1. An end id is never drafted, so it too gives -1: the
// pass that accepts the draft before it yields it anyway.
inline int32_t MarkerAt(const Tokens& tokens, std::string_view text) {
  if (text.size() < kCodeSize || text[0] != kCodeStart) return -1;
  const int32_t token = (text[1] & 0x7F) << 14 | (text[2] & 0x7F) << 7 | (text[3] & 0x7F);
  return IsMarker(tokens, token) && tokens.KindOf(token) != TokenKind::kEnd ? token : -1;
}

// A token as the drafter's texts hold it.
inline std::string TextOf(const Tokens& tokens, int64_t token) {
  if (tokens.KindOf(token) == TokenKind::kPadding) return {};
  return IsMarker(tokens, token) ? CodeOf(token) : std::string(tokens.BytesOf(token));
}

}  // namespace grammar_guard
