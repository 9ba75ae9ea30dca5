// The texts that a grammar spells out and that may come next, such as keys and enum values.
#pragma once

#include <string_view>

#include "automaton/automaton.h"

namespace grammar_guard {

// What is left of a literal, or a single byte with no node.
struct Candidate {
  std::string_view text;
  NodeId node;
  int32_t order;  // As declared.
  bool is_needed;
  float weight;
};
using Candidates = SmallVector<Candidate, 32>;

// The first few, in their declared order, with no weight. The state is not kDead.
void AddLiterals(Automaton& automaton, StateId state, Candidates& out);

}  // namespace grammar_guard
