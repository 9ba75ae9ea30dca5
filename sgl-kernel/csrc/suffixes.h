// What can be left of a token once some of its first bytes have been matched.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar.h"
#include "tokens.h"

namespace grammar_guard {

class Suffixes {
 public:
  struct Suffix {
    std::string_view text;
    size_t shared;  // Leading bytes in common with the one before.
  };
  using List = std::vector<Suffix>;

  // Those that follow nothing but bytes of the alphabet. They point into `tokens`.
  Suffixes(const Tokens& tokens, const ByteSet& alphabet);

  bool Covers(const ByteSet& alphabet) const { return (alphabet & ~alphabet_).none(); }
  // Sorted and distinct. Null where there are too many to be worth trying, as for most letters.
  const List* StartingWith(uint8_t byte) const { return crowded_[byte] ? nullptr : &lists_[byte]; }

 private:
  ByteSet alphabet_, crowded_;
  std::array<List, 256> lists_;
};

}  // namespace grammar_guard
