// How many tokens a state needs to finish, for replies that have to close within their budget.
//
// Each frame has a *plan*: the shortest text that finishes it, such that the plan after any part of
// that text is the remainder. A state's *need* is the fewest tokens that spell the plans of one of
// its stacks. So a state that needs n always has a token to one that needs n - 1.
//
// Plans are read off the table, with no state for their bytes, and a result is kept for each cell,
// so states share the work for what is below their top frames. A value that has to be new would
// defeat that by differing from one token to the next. It counts as the longest that the values
// used so far could leave, so its need may be a little too high.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "automaton/automaton.h"
#include "masks/spelling.h"

namespace grammar_guard {

class Completions {
 public:
  Completions(Automaton& automaton, const Trie& trie, Meter& meter)
      : automaton_(automaton),
        table_(automaton.table()),
        trie_(trie),
        meter_(meter),
        arena_(meter),
        plan_numbers_(meter) {}

  // kNever if the vocabulary cannot spell the plan.
  int32_t Need(StateId state);

 private:
  // The spellings of a state's whole plan, from a trie node. There may be millions, so they own no
  // memory that an eviction would have to free one by one.
  struct Plan {
    StateId state;
    int32_t node;
    bool is_spelt = false;
    int32_t count = 0;
    Spelling* ways = nullptr;

    const Spelling* begin() const { return ways; }
    const Spelling* end() const { return ways + count; }
  };
  // A part of a plan: its spellings, and the stack that is left.
  struct Move {
    Spellings spellings;
    StateId next;
  };
  // What a member and its separator do to spellings that are given by their place in `shapes_`.
  struct Leg {
    int32_t from, to;
    int64_t tokens;
  };
  // The values that a unique item would take, one after another.
  struct NewValues {
    std::vector<std::string> values;
    bool are_all = false;
    // By trie node: the spellings from there that hold for each of the first 1, 2, 3... values.
    std::unordered_map<int32_t, std::vector<Spellings>> worst;
  };

  Plan& PlanOf(StateId state, int32_t node);
  // `depth` counts the recursion.
  const Plan& Finish(StateId state, int32_t node, int depth);
  Spellings Finish(StateId state, const Spellings& before, int depth);
  // The first part of each plan that the state has.
  std::vector<Move> Moves(StateId state, int32_t node, int depth);
  std::vector<Move> ToNearest(const StateId* begin, const StateId* end, const Spellings& here);
  Move FirstMove(StateId stack, const Spellings& here, int depth);
  Move ByOneByte(StateId stack, const Spellings& here);
  Spellings Rounds(NodeId body, int32_t count, Spellings spellings, int depth);
  Move BeginItem(Cell members, const Spellings& here);
  Move BetweenItems(Cell members, const Spellings& here, int depth);
  int32_t ShapeOf(const Spellings& shape);
  Leg LegOf(NodeId separator, const Option& item, int32_t from, int depth);
  Spellings AnyNewValue(Cell members, const Option& item, const Spellings& here);
  // The stack after an item. Its plan does not depend on the used values, so they are left out.
  StateId AfterItem(Cell members, const Option& item);

  Automaton& automaton_;
  const Table& table_;
  const Trie& trie_;
  Meter& meter_;
  Arena arena_;
  std::deque<Plan> plans_;
  NumberTable plan_numbers_;
  std::vector<Spellings> shapes_;  // Spellings, less the tokens that all of them have.
  std::unordered_map<const Option*, std::vector<Leg>> legs_;
  std::unordered_map<const Option*, NewValues> new_values_;
  std::unordered_map<const Lexeme*, std::unique_ptr<Completions>> lexemes_;
};

}  // namespace grammar_guard
