// Finds the tokens that a state takes, by following a trie of them and the automaton together.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "automaton/automaton.h"
#include "masks/mask.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class Walk {
 public:
  // A trie node that lies just past the end of what the automaton matches.
  struct Exit {
    const Trie* trie;
    int32_t node, depth;  // `depth` bytes came before its own.
  };

  // The tokens are added to `out`.
  Walk(Automaton& automaton, const Tokens& tokens, MaskRecipe& out)
      : automaton_(automaton), tokens_(tokens), out_(out) {}

  // Among all the text tokens.
  void OverVocabulary(StateId state);
  // Among those at the node and below it. The state has read the node's own byte.
  void From(const Trie& trie, int32_t node, StateId state) { Visit(trie, node, state, 0); }

  // If set, a token counts only where this holds of the state after it.
  std::function<bool(StateId)> filter;
  // If any, `exits` gets the nodes with one of these bytes that follow a whole match.
  ByteSet exit_bytes;
  std::vector<Exit> exits;
  // No token leaves a greater `Automaton::Distance` than this.
  int32_t longest_after = 0;

 private:
  void Visit(const Trie& trie, int32_t node, StateId state, int32_t depth);
  void VisitChildren(const Trie& trie, int32_t node, StateId state, int32_t depth);
  // Literals are followed in the table, which spares a state for each of their bytes.
  template <typename After>
  void VisitText(const Trie& trie, int32_t node, std::string_view text, int32_t depth, After after);
  void VisitPrefix(const Trie& trie, int32_t node, Cell cell, int32_t depth);
  StateId Step(StateId state, int byte);

  // wide.cc
  void OverSlice(const Slice& slice, StateId state);
  // The n for which the state takes just the strings of the alphabet that have up to n characters.
  std::optional<int> Reach(StateId state, const Alphabet& alphabet);
  // Adds the states after one character. Returns whether every character leads on.
  bool StepAll(StateId state, const Alphabet& alphabet, SmallVector<StateId>& next);

  Automaton& automaton_;
  const Tokens& tokens_;
  MaskRecipe& out_;
  int64_t visits_left_ = INT64_MAX;
};

}  // namespace grammar_guard
