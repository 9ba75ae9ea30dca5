// What a lexeme does to a trie of tokens does not depend on the grammar, so it is stored with the
// lexeme: the tokens that stay inside it, and the *endings* of those that run past its end, such as
// the `,` of `.",`. The endings are a trie again, which the next lexeme has its own results for. So
// the mask of a string in a new schema is a few look-ups, and a walk of a handful of tokens.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "automaton/lexeme.h"
#include "masks/mask.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

// A trie node whose byte is the first after the end of a match.
struct Exit {
  const Trie* trie;
  int32_t node;
  int32_t depth = 0;  // The match's bytes, where a walk of the slices found it.

  bool operator<(const Exit& other) const {
    return std::pair(trie->id(), node) < std::pair(other.trie->id(), other.node);
  }
};

struct Endings {
  explicit Endings(std::vector<Exit> exits);

  std::vector<Exit> all;    // Sorted.
  std::vector<Exit> large;  // These are walked where they are.
  Trie merged;              // The others, from their exits on.
};

struct LexemeMask {
  std::shared_ptr<const Endings> endings;  // Null if too many tokens run past the end to be of use.
  MaskPtr inside;                          // Null if no token stays inside.
  int32_t growth = 0;    // The most that one of those adds to the distance from the end.
  bool is_wide = false;  // It came from a walk of the slices.
};

class LexemeMasks {
 public:
  LexemeMasks(const Tokens& tokens, KnownMasks& known) : tokens_(tokens), known_(known) {}

  // For the tokens below a node, from a state of the lexeme that `exit_bytes` may follow.
  const LexemeMask& Find(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes, const Trie& trie,
                         int32_t node, bool may_estimate = true);

  KnownMasks& known() const { return known_; }

  uint64_t clock = 0;  // For `Lexeme::last_used`.

 private:
  LexemeMask Compute(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes, const Trie& trie,
                     int32_t node);
  std::optional<LexemeMask> Between(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes);

  const Tokens& tokens_;
  KnownMasks& known_;
};

}  // namespace grammar_guard
