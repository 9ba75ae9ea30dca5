#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vocabulary/slices.h"
#include "vocabulary/trie.h"
#include "vocabulary/utf8.h"

namespace grammar_guard {

enum class TokenKind : uint8_t { kPadding, kText, kControl, kEnd };

// A model's vocabulary. It never changes, so any thread may read it.
class Tokens {
 public:
  // `bytes` holds every token's, one after another.
  Tokens(std::string bytes, const std::vector<int32_t>& lengths, std::vector<TokenKind> kinds);

  int32_t size() const { return kinds_.size(); }
  int32_t words() const { return (size() + 31) / 32; }
  // An id outside the vocabulary counts as padding.
  TokenKind KindOf(int64_t token) const {
    return token >= 0 && token < size() ? kinds_[token] : TokenKind::kPadding;
  }
  std::string_view BytesOf(int32_t token) const {
    return {bytes_.data() + starts_[token], starts_[token + 1] - starts_[token]};
  }

  // A token that is not text may come only between characters.
  Utf8 Utf8After(Utf8 state, int64_t token) const;
  // The tokens that keep a text valid, as a row of bits.
  const std::vector<uint32_t>& ValidAfter(Utf8 state) const { return valid_after_[int(state)]; }

  // These cover the text tokens alone.
  const std::vector<uint32_t>& text_bits() const { return text_bits_; }
  // Few tokens with these bytes, or nothing if the vocabulary cannot spell them.
  std::optional<std::vector<int32_t>> Spell(std::string_view bytes) const;
  int32_t longest() const { return longest_; }
  size_t most_digits() const { return most_digits_; }  // In a token that is all digits.
  const Trie& trie() const { return trie_; }
  const Trie& with_quote() const { return with_quote_; }
  const Slices& slices() const { return slices_; }
  // Those that could end one JSON string and go on into the next item, as `",""` and `","#` do; or
  // that could hold the whole of the next key.
  const std::vector<int32_t>& spanning(bool items) const { return spanning_[items]; }
  // Those that could end one JSON string and open the next, as `","` does.
  const std::vector<int32_t>& reopening() const { return reopening_; }

 private:
  std::string bytes_;
  std::vector<uint32_t> starts_;
  std::vector<TokenKind> kinds_;
  int32_t longest_ = 0;
  size_t most_digits_ = 1;
  Trie trie_, with_quote_;
  Slices slices_;
  std::vector<uint32_t> text_bits_;
  std::array<std::vector<uint32_t>, kValidUtf8States> valid_after_;
  std::vector<int32_t> spanning_[2], reopening_;
};

}  // namespace grammar_guard
