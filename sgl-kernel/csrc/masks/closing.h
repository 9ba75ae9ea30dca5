// How many tokens a state needs to finish, for replies that have to close within their budget.
//
// A state's *completion* is a shortest text that finishes it, chosen one byte at a time, so that
// the completion after any part of it is the remainder. Its *need* is the fewest tokens that spell
// the completion. A state that needs n therefore always has a token to one that needs n - 1.
#pragma once

#include <unordered_map>

#include "automaton/automaton.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class Completions {
 public:
  // With `forgets`, no completion holds two unique values of one set, so their texts do not matter.
  Completions(Automaton& automaton, const Tokens& tokens, Meter& meter, bool forgets)
      : automaton_(automaton), tokens_(tokens), meter_(meter), forgets_(forgets) {}

  // kNever if the vocabulary cannot spell the completion.
  int32_t Need(StateId state);
  // Adds the tokens that begin the completion, and leave a need of at most `most`.
  void AppendFirstTokens(StateId state, int32_t most, std::vector<int32_t>& out);

 private:
  static constexpr int kToken = -1, kFinished = -2;
  struct Move {
    int byte;  // Or one of the above.
    StateId next;
    int32_t need;
  };

  StateId Plain(StateId state) { return forgets_ ? automaton_.Forget(state) : state; }
  Move Choose(StateId state);
  int32_t FewestTokens(Move first) const;

  Automaton& automaton_;
  const Tokens& tokens_;
  Meter& meter_;
  const bool forgets_;
  std::unordered_map<StateId, Move> moves_;
};

}  // namespace grammar_guard
