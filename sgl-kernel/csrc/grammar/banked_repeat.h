// Finds the repeat of a lexeme whose count can be kept beside its states; see automaton/lexeme.h.
#pragma once

#include "grammar/table.h"

namespace grammar_guard {

struct BankedRepeat {
  NodeId node = kNoNode;
  // Rounds that the states keep. With that many left, more would change nothing within a token.
  int32_t window = 0;
  // A minimum is then never banked, since its exact value may decide whether an ending exists.
  bool is_intersected = false;
};

// `reach` is the length of the longest token.
BankedRepeat FindBankedRepeat(const Table& lexeme, int32_t reach);

}  // namespace grammar_guard
