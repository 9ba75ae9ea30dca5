// The vocabulary, split so that a mask of many tokens needs no look at most of them.
//
// Most tokens are a head and a body. The head is the first byte, if that is ASCII; the body is the
// rest, and is letters. A slice holds the tokens whose bodies come from one alphabet. If the state
// after a head takes every string of up to n characters of that alphabet and none longer, the
// slice's part of the mask is a stored one: its tokens with that head and at most n characters.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/byte_set.h"
#include "vocabulary/trie.h"

namespace grammar_guard {

// Characters, as the ways to spell one. Each way gives the bytes allowed at each place.
struct Alphabet {
  int number;
  std::vector<std::vector<ByteSet>> spellings;
  ByteSet first;
};

struct Slice {
  struct Member {
    int32_t token, length;
  };
  struct Head {
    int byte;  // kNoHead for the tokens that begin outside ASCII.
    std::vector<Member> members;
    int32_t begin = 0, end = 0;  // In `flat`.
  };
  static constexpr int kNoHead = -1;

  const Alphabet* alphabet;
  std::vector<Head> heads;
  std::vector<std::vector<uint32_t>> up_to;  // By length: the tokens that are no longer.
  Trie trie;
  std::vector<FlatNode> flat;
};

struct Slices {
  Slices() = default;
  // The entries are sorted.
  Slices(const std::vector<Trie::Entry>& entries, int32_t words);

  std::vector<Slice> slices;
  Trie others;  // Punctuation, digits, whitespace, parts of characters, and very long words.
  std::vector<FlatNode> flat_others;
};

}  // namespace grammar_guard
