// Texts and sets of JSON scalars, interned so that a stack cell can hold one as a number.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/byte_set.h"
#include "base/interner.h"

namespace grammar_guard {

// The UTF-8 of an escape such as `\n` or `\ud83d\ude00`; nothing while more of it has to come.
std::optional<std::string> DecodeEscape(std::string_view escape);

// The same for two spellings just if they are equal as JSON values. That of a string is a quote and
// its UTF-8. Numbers are equal if the client's parser, which reads a fraction as a double, says so.
std::string CanonicalValue(std::string_view spelling);

// 0 is both the empty text and the empty set. A set is a trie of canonical values, so the values
// that begin with given bytes, less those bytes, are a set too.
class JsonValues {
 public:
  JsonValues(Interner& records, Usage& usage) : records_(records), usage_(usage) {}

  int32_t Append(int32_t text, std::string_view bytes);
  std::string Text(int32_t text) const;
  // Whether it was appended in at most this many pieces, each of a token or less.
  bool IsShort(int32_t text, int pieces) const;

  int32_t SetOfStrings(const std::vector<std::string>& strings);
  int32_t Insert(int32_t set, std::string_view value);
  int32_t After(int32_t set, std::string_view bytes) const;
  bool HasEmpty(int32_t set) const { return Find(set, kWhole) != 0; }
  ByteSet FirstBytes(int32_t set) const;

  // These take a text or a set of `owner`. `copies` has the numbers here of what has been copied.
  using Copies = std::unordered_map<int32_t, int32_t>;
  int32_t CopyText(const JsonValues& owner, int32_t text, Copies& copies);
  int32_t CopySet(const JsonValues& owner, int32_t set, Copies& copies);

 private:
  static constexpr int32_t kWhole = 256;  // The symbol after a value's last byte.
  struct Piece {
    int32_t before;
    uint8_t count;
    char bytes[11];
  };
  struct Branch {
    int32_t symbol, then, others;
  };

  int32_t Find(int32_t set, int symbol) const;  // The branch, or 0.
  int32_t Replace(int32_t set, int symbol, int32_t then);

  Interner& records_;
  Usage& usage_;
};

}  // namespace grammar_guard
