// The text tokens of a vocabulary, as a tree of their bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "automaton.h"
#include "tokens.h"

namespace grammar_guard {

class Trie {
 public:
  explicit Trie(const Tokens& tokens);

  // Sets the bit of each token that the state allows, and clears the rest. This beats an engine
  // only where few are allowed, as in a key or a number, so it gives up on other states: it then
  // returns false, and the row holds nothing of use.
  //
  // The automaton's grammar must have no dead end and no intersection.
  bool FillNarrow(Automaton& automaton, int32_t state, uint32_t* row) const;

 private:
  // Breadth first, so each of a node's two ranges ends where that of the next node starts.
  struct Node {
    int32_t first_child, first_token;
  };

  std::vector<Node> nodes_;
  std::vector<char> bytes_;  // The one that leads to each node.
  std::vector<int32_t> tokens_;
  int64_t words_;
};

}  // namespace grammar_guard
