// Intersections. Two states can each be finished and yet have no ending in common, as near the
// `maxLength` of a string that its pattern wants longer. Only a search can tell.
#include <queue>
#include <tuple>
#include <unordered_set>

#include "automaton/automaton.h"

namespace grammar_guard {
namespace {

// States to try, the least key first, and the way by which each was reached.
class Frontier {
 public:
  struct Way {
    StateId from;
    int32_t length;
  };

  // Does nothing for a state that has been reached by as short a way.
  void Add(StateId state, Way way, int64_t key, bool only_once) {
    const auto [found, is_new] = ways.emplace(state, way);
    if (!is_new && (only_once || found->second.length <= way.length)) return;
    found->second = way;
    queue_.emplace(-key, way.length, state);  // Among equals, the farthest goes first.
  }
  bool IsEmpty() const { return queue_.empty(); }
  StateId Pop() {
    const StateId state = std::get<2>(queue_.top());
    queue_.pop();
    return state;
  }

  std::unordered_map<StateId, Way> ways;

 private:
  std::priority_queue<std::tuple<int64_t, int32_t, StateId>> queue_;
};

}  // namespace

StateId Automaton::StepBoth(Cell thread, int byte) {
  if ((thread.both.left = Step(thread.both.left, byte)) == kDead) return kDead;
  if ((thread.both.right = Step(thread.both.right, byte)) == kDead) return kDead;
  const StateId alone =
      Intern({thread.node, Cell::Both{thread.both.left, thread.both.right}, kEnd});
  return CanFinish(alone) ? Intern(thread) : kDead;
}

// 1 if the intersection is known to have an ending, 0 if it is known to have none, or else -1.
int32_t Automaton::KnownToFinish(StateId both) {
  const Cell cell = CellOf(both);
  if (Distance(both) == 0 && Open(cell.both.left).is_accepting &&
      Open(cell.both.right).is_accepting)
    return 1;
  return Recall(Known::kFinishes, both);
}

// `Distance` takes the farthest side of an intersection, and so shows no progress on the others.
int64_t Automaton::SumOfDistances(StateId id) {
  const Cell cell = CellOf(id);
  if (cell.frame != Frame::kBoth) return Distance(id);
  return SumOfDistances(cell.both.left) + SumOfDistances(cell.both.right) + Distance(cell.rest);
}

// Takes the first byte that brings the ends nearer, again and again. Different states take the
// same bytes, so this nearly always meets a known one within a few steps.
bool Automaton::DiveFinishes(StateId start) {
  States path;
  int32_t known = -1;
  for (StateId id = start; id != kDead && (known = KnownToFinish(id)) < 0;) {
    path.Add(id);
    const Cell cell = CellOf(std::exchange(id, kDead));
    const int64_t distance = SumOfDistances(cell.both.left) + SumOfDistances(cell.both.right);
    ByteSet bytes = Open(cell.both.left).first & Open(cell.both.right).first;
    for (int byte = bytes.Next(0); byte < 256 && id == kDead; byte = bytes.Next(byte)) {
      const StateId left = Step(cell.both.left, byte), right = Step(cell.both.right, byte);
      if (SumOfDistances(left) + SumOfDistances(right) < distance) {
        id = Intern({cell.node, Cell::Both{left, right}, kEnd});
      } else {
        bytes &= ~(Alike(cell.both.left, byte) & Alike(cell.both.right, byte));
      }
    }
  }
  for (size_t i = 0; known > 0 && i < path.size(); ++i)
    Remember(Known::kFinishes, path[i], 0, true);
  return known > 0;
}

bool Automaton::CanFinish(StateId start) {
  if (const int32_t known = KnownToFinish(start); known >= 0) return known;
  const Usage::Doing doing(usage_, Activity::kIntersecting);
  if (DiveFinishes(start)) return true;
  const std::optional<bool> quick = Search(start, true);
  return quick ? *quick : *Search(start, false);
}

// True if it has an ending, or leads to more states than the limit. That has to be so whatever
// earlier searches found. A search that skips known dead ends has only a bound on their number, and
// gives no answer if that bound is past the limit.
std::optional<bool> Automaton::Search(StateId start, bool skips_dead_ends) {
  Frontier frontier;
  frontier.Add(start, {kDead, 0}, 0, true);
  std::unordered_set<StateId> skipped;
  int64_t behind_skipped = 0;
  while (!frontier.IsEmpty()) {
    if (frontier.ways.size() > limits::kSearchStates) {
      return Remember(Known::kFinishes, start, 0, true);
    }
    const StateId id = frontier.Pop();
    const Cell cell = CellOf(id);
    ByteSet bytes = Open(cell.both.left).first & Open(cell.both.right).first;
    for (int byte = bytes.Next(0); byte < 256; byte = bytes.Next(byte)) {
      bytes &= ~(Alike(cell.both.left, byte) & Alike(cell.both.right, byte));
      const StateId left = Step(cell.both.left, byte), right = Step(cell.both.right, byte);
      if (left == kDead || right == kDead) continue;
      const StateId next = Intern({cell.node, Cell::Both{left, right}, kEnd});
      const int32_t known = KnownToFinish(next);
      if (known > 0) {
        for (StateId on = id; on != kDead; on = frontier.ways[on].from) {
          Remember(Known::kFinishes, on, 0, true);
        }
        return true;
      }
      if (known < 0 || !skips_dead_ends) {
        const int64_t key = SumOfDistances(left) + SumOfDistances(right);
        frontier.Add(next, {id, frontier.ways[id].length + 1}, key, true);
      } else if (skipped.insert(next).second) {
        behind_skipped += Recall(Known::kDeadEnds, next);
      }
    }
  }
  const int64_t reached = frontier.ways.size() + behind_skipped;
  if (reached > limits::kSearchStates) return std::nullopt;
  for (const auto& [id, way] : frontier.ways) {
    Remember(Known::kDeadEnds, id, 0, reached);
    Remember(Known::kFinishes, id, 0, false);
  }
  return false;
}

// A*, for which `Distance` is an estimate that is never too high.
int32_t Automaton::ExactDistance(StateId start) {
  if (!table_.has_both) return Distance(start);
  const auto known = [&](StateId id) {
    return Open(id).is_accepting ? 0 : Recall(Known::kDistance, id);
  };
  if (const int32_t distance = known(start); distance >= 0) return distance;
  const Usage::Doing doing(usage_, Activity::kIntersecting);
  Frontier frontier;
  frontier.Add(start, {kDead, 0}, 0, false);
  while (!frontier.IsEmpty()) {
    const StateId id = frontier.Pop();
    const int32_t length = frontier.ways[id].length;
    if (const int32_t left = known(id); left >= 0) {
      const int32_t whole = AddLengths(length, left);
      for (StateId on = id; on != kDead && whole < kFar; on = frontier.ways[on].from) {
        Remember(Known::kDistance, on, 0, whole - frontier.ways[on].length);
      }
      return whole;
    }
    ForEachMove(id, ~ByteSet(), [&](int, StateId next) {
      const int32_t left = std::max(Recall(Known::kDistance, next), Distance(next));
      frontier.Add(next, {id, length + 1}, int64_t{length} + 1 + left, false);
    });
  }
  return Remember(Known::kDistance, start, 0, kNever);
}

}  // namespace grammar_guard
