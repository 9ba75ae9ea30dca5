// Copies states into a new automaton of the same table. An eviction copies those that requests are
// in, and then frees the old automaton with everything else that it holds.
#pragma once

#include <memory>
#include <unordered_map>

#include "automaton/automaton.h"

namespace grammar_guard {

class StateCopier {
 public:
  StateCopier(Automaton& from, Automaton& to) : from_(from), to_(to) {}

  StateId Copy(StateId id);

 private:
  // For what a frame holds that is no state of this automaton.
  void CopyData(Cell& cell);
  StateId CopyInLexeme(Lexeme& from, Lexeme& to, StateId id);

  Automaton &from_, &to_;
  std::unordered_map<StateId, StateId> states_{{kDead, kDead}, {kEnd, kEnd}};
  JsonValues::Copies texts_, sets_;
  std::unordered_map<const Lexeme*, std::unique_ptr<StateCopier>> lexemes_;
};

}  // namespace grammar_guard
