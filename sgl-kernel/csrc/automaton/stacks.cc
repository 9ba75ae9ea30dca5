// Interning stacks, and merging sets of them.
#include "automaton/automaton.h"
#include "automaton/lexeme.h"

namespace grammar_guard {

Automaton::Automaton(const Table& table, Meter& meter, Lexemes* lexemes, bool measures)
    : table_(table),
      meter_(meter),
      usage_(*meter.usage()),
      lexemes_(lexemes),
      measures_(measures),
      arena_(meter),
      numbers_(meter),
      records_(arena_, meter),
      values_(records_, usage_),
      result_numbers_(meter) {
  cells_.reserve(64);
  cells_.push_back({{}, arena_.New<State>(), kNever, 0});
  cells_.push_back({{}, arena_.New<State>(), 0, 0});
  cells_[kEnd].state->is_accepting = true;
}

StateId Automaton::Intern(Cell cell) {
  usage_.Spend(1);
  const uint64_t head = uint64_t{uint32_t(cell.node << 8 | uint8_t(cell.frame))} << 32;
  const uint64_t hash =
      Mix(Mix(head | uint32_t(cell.rest), 0),
          uint64_t{uint32_t(cell.words.first)} << 32 | uint32_t(cell.words.second));
  int32_t& number = numbers_.Find(hash, [&](StateId other) {
    const Cell& known = cells_[other].cell;
    return known.rest == cell.rest && known.Key() == cell.Key();
  });
  if (number != 0) return number;
  int32_t distance = 0;
  if (measures_) {  // This interns no cell, so `number` stays in place.
    distance = cell.frame == Frame::kEither
                   ? std::min(Distance(cell.either.other), Distance(cell.rest))
                   : AddLengths(FrameDistance(cell), Distance(cell.rest));
  }
  if (cells_.size() == cells_.capacity()) meter_.Add(cells_.size() * sizeof(Entry));
  cells_.push_back({cell, nullptr, distance, 0});
  if (table_.has_caps) NoteDeadline(cell);
  return number = cells_.size() - 1;
}

StateId Automaton::Push(NodeId id, StateId rest) {
  if (id == kNoNode) return rest;
  const Node& node = table_.nodes[id];
  if (node.shortest == kNever) return kDead;
  if (node.is_lexeme) return Intern({Frame::kNode, id, rest});
  if (node.kind == Kind::kText) return TextFrom(id, node.low, rest);
  if (node.kind == Kind::kRepeat) return Rounds(id, node.low, node.high, rest);
  if (node.kind == Kind::kCap) return Intern({Frame::kCap, id, rest});
  return Intern({node.kind == Kind::kChars ? Frame::kChars : Frame::kNode, id, rest});
}

StateId Automaton::Rounds(NodeId repeat, int32_t low, int32_t high, StateId rest) {
  if (high == 0) return low == 0 ? rest : kDead;
  return Intern({repeat, Cell::Rounds{low, high}, rest});
}

StateId Automaton::NextRound(NodeId repeat, int32_t low, int32_t high, StateId rest) {
  return Rounds(repeat, low - (low > 0 && low != kEndless), high == kNoBound ? high : high - 1,
                rest);
}

StateId Automaton::TextFrom(NodeId text, int32_t offset, StateId rest) {
  return offset == table_.nodes[text].high ? rest : Intern({text, Cell::Text{offset}, rest});
}

void Automaton::AppendStacks(StateId id, States& stacks) const {
  for (; CellOf(id).frame == Frame::kEither; id = CellOf(id).rest)
    stacks.Add(CellOf(id).either.other);
  if (id != kDead) stacks.Add(id);
}

StateId Automaton::Union(StateId left, StateId right, int depth) {
  if (left == right || right == kDead) return left;
  if (left == kDead) return right;
  if (left > right) std::swap(left, right);
  if (const int32_t known = Recall(Known::kUnion, left, right); known >= 0) return known;
  States both;
  both.Add(left);
  both.Add(right);
  return Remember(Known::kUnion, left, right, Union(both, depth));
}

// A set lists its stacks in the order of their top frames, and has one stack for each.
StateId Automaton::Union(States& states, int depth) {
  states.SortAndDropRepeats();
  if (states.size() == 2 && states[0] == kDead) return states[1];
  if (states.size() < 2) return states.empty() ? kDead : states[0];
  const Usage::Doing doing(usage_, Activity::kMergingParses);
  if (depth > limits::kRecursion) usage_.Overspend();
  States stacks;
  for (const StateId state : states) AppendStacks(state, stacks);
  usage_.Spend(stacks.size());
  std::sort(stacks.begin(), stacks.end(),
            [&](StateId left, StateId right) { return CellOf(left).Key() < CellOf(right).Key(); });
  size_t kept = 0;
  for (size_t begin = 0, end; begin < stacks.size(); begin = end) {
    Cell cell = CellOf(stacks[begin]);
    for (end = begin + 1; end < stacks.size() && CellOf(stacks[end]).Key() == cell.Key();) {
      cell.rest = Union(cell.rest, CellOf(stacks[end++]).rest, depth + 1);
    }
    stacks[kept++] = cell.rest == CellOf(stacks[begin]).rest ? stacks[begin] : Intern(cell);
  }
  stacks.Truncate(kept);
  JoinCounts(stacks);
  StateId set = stacks.Pop();
  while (!stacks.empty()) set = Intern({Cell::Either{stacks.Pop()}, set});
  return set;
}

// In `(\w+\s?){50}` a text can be many counts of rounds. Counts that touch become one range.
void Automaton::JoinCounts(States& stacks) {
  size_t kept = 1;
  for (size_t i = 1; i < stacks.size(); ++i) {
    const Cell last = CellOf(stacks[kept - 1]), cell = CellOf(stacks[i]);
    if (cell.frame == Frame::kRepeat && last.frame == cell.frame && last.node == cell.node &&
        last.rest == cell.rest &&
        (last.rounds.high == kNoBound || cell.rounds.low - 1 <= last.rounds.high ||
         cell.rounds.low == last.rounds.low)) {
      const bool is_open = last.rounds.high == kNoBound || cell.rounds.high == kNoBound;
      const int32_t high = is_open ? kNoBound : std::max(last.rounds.high, cell.rounds.high);
      stacks[kept - 1] = Rounds(cell.node, last.rounds.low, high, cell.rest);
    } else {
      stacks[kept++] = stacks[i];
    }
  }
  stacks.Truncate(kept);
}

Automaton::Result& Automaton::ResultOf(Known kind, int32_t a, int32_t b) {
  const uint64_t hash = Mix(Mix(uint64_t(kind) << 32, uint32_t(a)), uint32_t(b));
  int32_t& number = result_numbers_.Find(hash, [&](int32_t other) {
    const Result& result = results_[other];
    return result.kind == kind && result.a == a && result.b == b;
  });
  if (number == 0) {
    if (results_.size() == results_.capacity()) meter_.Add(results_.size() * sizeof(Result));
    results_.push_back({kind, a, b, -1});
    number = results_.size() - 1;
  }
  return results_[number];
}

int32_t Automaton::Recall(Known kind, int32_t a, int32_t b) { return ResultOf(kind, a, b).value; }

int32_t Automaton::Remember(Known kind, int32_t a, int32_t b, int32_t value) {
  return ResultOf(kind, a, b).value = value;
}

}  // namespace grammar_guard
