// Caps on tokens, as in `rule[max_tokens=3]`, with the meaning that xgrammar gives them.
//
// A kCap frame lies below the frames of the capped part. It holds a *deadline*: the length of the
// text, in tokens, at which the part has to end if it can. A deadline does not change from token to
// token, so neither do the states. A token in which the part begins after the first byte is free.
#include <set>

#include "automaton/automaton.h"
#include "base/copy_graph.h"

namespace grammar_guard {

void Automaton::NoteDeadline(Cell cell) {
  const int32_t own = cell.frame == Frame::kCap      ? cell.cap.deadline
                      : cell.frame == Frame::kEither ? Deadline(cell.either.other)
                                                     : kNoDeadline;
  meter_.Add(2 * sizeof(int32_t));
  deadlines_.push_back(std::min(own, Deadline(cell.rest)));
}

// Calls `edit(cell)` for each kCap whose deadline is at most `latest`. It may change the deadline,
// or return false to drop the stacks that hold the cell.
template <typename Edit>
StateId Automaton::EditCaps(StateId root, int64_t latest, Edit edit) {
  latest = std::min<int64_t>(latest, kNoDeadline - 1);
  std::unordered_map<StateId, StateId> edited;
  return CopyGraph(root, edited, [&](StateId id, auto edit_part) -> std::optional<StateId> {
    usage_.Spend(1);
    if (Deadline(id) > latest) return id;
    Cell cell = CellOf(id);
    if (cell.frame == Frame::kEither) {
      States stacks;
      AppendStacks(id, stacks);
      bool has_all = true;
      for (StateId& stack : stacks) has_all &= edit_part(stack);
      return has_all ? std::optional(Union(stacks)) : std::nullopt;
    }
    if (!edit_part(cell.rest)) return std::nullopt;
    const bool is_due = cell.frame == Frame::kCap && cell.cap.deadline <= latest;
    return (is_due && !edit(cell)) || cell.rest == kDead ? kDead : Intern(cell);
  });
}

StateId Automaton::StartCaps(StateId id, int64_t length) {
  return EditCaps(id, Cell::Cap::kNotSet, [&](Cell& cell) {
    cell.cap.deadline = std::clamp<int64_t>(length + table_.nodes[cell.node].high, 1, kNever);
    return true;
  });
}

StateId Automaton::WithoutDeadlines(StateId id) {
  return EditCaps(id, kNoDeadline, [](Cell& cell) {
    cell.cap.deadline = Cell::Cap::kNotSet;
    return true;
  });
}

StateId Automaton::EnforceCaps(StateId id, int64_t length) {
  std::set<NodeId> expired;  // An inner cap has a lower number than an outer one.
  EditCaps(id, length, [&](Cell& cell) { return expired.insert(NodeId{cell.node}), true; });
  for (const NodeId cap : expired) {
    // Threads, since the stack of a part that may end here stands for what follows it too.
    States threads;
    for (const StateId thread : Open(id)) threads.Add(thread);
    if (Open(id).is_accepting) threads.Add(kEnd);
    const StateId outside = EditCaps(Union(threads), length, [&](Cell& cell) {
      return cell.node != cap || cell.cap.deadline == Cell::Cap::kNotSet;
    });
    if (outside != kDead) id = outside;
  }
  return id;
}

}  // namespace grammar_guard
