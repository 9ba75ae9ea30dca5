#include "drafts/speller.h"

#include <algorithm>
#include <array>

#include "drafts/markers.h"

namespace grammar_guard {
namespace {

constexpr size_t kLongestPiece = 48;

}  // namespace

size_t Speller::FirstPiece(std::string_view text) const {
  if (!text.empty() && text[0] == kCodeStart) return std::min(text.size(), kCodeSize);
  text = text.substr(0, kLongestPiece);
  text = text.substr(0, text.find(kCodeStart));
  const auto is = [&](size_t at, auto kind) { return at < text.size() && kind(text[at]); };
  const auto past = [&](size_t at, auto kind) {
    while (is(at, kind)) ++at;
    return at;
  };
  // A word takes one blank or one mark before it; digits and punctuation take one space.
  if (is(0, IsLetter) || (is(1, IsLetter) && (is(0, IsBlank) || is(0, IsPunctuation)))) {
    return past(1, IsLetter);
  }
  const size_t start = text.size() > 1 && text[0] == ' ' && !IsWhitespace(text[1]);
  if (is(start, IsDigit)) return std::min(past(start, IsDigit), start + tokens_.most_digits());
  const size_t marks = past(start, IsPunctuation);
  if (marks > 0 && !is(marks, IsLineBreak)) return marks;
  const size_t end = past(marks, IsWhitespace);
  return end - (end > 1 && end < text.size() && IsBlank(text[end - 1]));
}

void Speller::Spell(std::string_view piece, Spelling& out) const {
  if (piece[0] == kCodeStart) return out.Add(MarkerAt(tokens_, piece));
  if (const int32_t whole = Find(piece); whole >= 0) return out.Add(whole);
  // Part `i` is the bytes from `starts[i]`. `joined[i]` is the token of it and the next together.
  std::array<uint8_t, kLongestPiece + 1> starts;
  std::array<uint32_t, kLongestPiece> joined;  // No token, which is -1, then sorts last.
  size_t parts = std::min(piece.size(), kLongestPiece);
  const auto token_of = [&](size_t part, size_t count) {
    if (part + count > parts) return -1;
    return Find(piece.substr(starts[part], starts[part + count] - starts[part]));
  };
  for (size_t i = 0; i <= parts; ++i) starts[i] = i;
  for (size_t i = 0; i < parts; ++i) joined[i] = token_of(i, 2);
  while (parts > 1) {
    const size_t best = std::min_element(&joined[0], &joined[parts - 1]) - &joined[0];
    if (joined[best] == UINT32_MAX) break;
    std::copy(starts.begin() + best + 2, starts.begin() + parts + 1, starts.begin() + best + 1);
    std::copy(joined.begin() + best + 1, joined.begin() + parts, joined.begin() + best);
    --parts;
    joined[best] = token_of(best, 2);
    if (best > 0) joined[best - 1] = token_of(best - 1, 2);
  }
  for (size_t i = 0; i < parts; ++i) out.Add(token_of(i, 1));
}

bool Speller::BreaksAt(std::string_view text, size_t length) const {
  size_t at = 0;
  while (at < length) {
    const size_t piece = FirstPiece(text.substr(at));
    if (at + piece <= length) {
      at += piece;
      continue;
    }
    if (text[at] == kCodeStart) return false;
    Spelling spelling;
    Spell(text.substr(at, piece), spelling);
    for (size_t i = 0; at < length; ++i) {
      at += spelling[i] < 0 ? 1 : tokens_.BytesOf(spelling[i]).size();
    }
  }
  return at == length;
}

int32_t Speller::AddedMarkerAt(std::string_view text) const {
  int32_t node = 0;
  for (const uint8_t byte : text) {
    if ((node = tokens_.trie().Child(node, byte)) == 0) break;
    const int32_t token = tokens_.trie().LastTokenAt(node);
    if (IsMarker(tokens_, token)) return token;
  }
  return -1;
}

int32_t Speller::Find(std::string_view bytes) const {
  int32_t node = 0;
  for (const uint8_t byte : bytes) {
    if ((node = tokens_.trie().Child(node, byte)) == 0) return -1;
  }
  return tokens_.trie().LastTokenAt(node);
}

}  // namespace grammar_guard
