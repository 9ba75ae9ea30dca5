// States that differ only in their counts. These functions let a counted repeat use the states, and
// the masks, that come up again and again.
#include "automaton/automaton.h"

namespace grammar_guard {
namespace {

constexpr int32_t kLeastRounded = 8;  // A lower maximum decides too many tokens.
constexpr int32_t kLeastRaised = 32;
constexpr int32_t kNoFrames = INT32_MAX, kNoCommonCount = 0;

int32_t PowerOfTwoBelow(int32_t count) { return 1 << (31 - __builtin_clz(count)); }

}  // namespace

void Automaton::Recount(Cell& repeat, Counts how, int32_t reach) const {
  auto& [low, high] = repeat.rounds;
  if (how == Counts::kSame) {
    if (low > reach) low = kEndless;
    if (high > reach) high = kNoBound;
    return;
  }
  if (std::max(low, high) < kLeastRounded) return;
  if (how == Counts::kLooser) {
    low = 0;
    if (high >= kLeastRounded) high = kNoBound;
    return;
  }
  const int32_t lowered = high == kNoBound ? high : PowerOfTwoBelow(high);
  int32_t raised = low == 0 ? 0 : kEndless;
  if (table_.has_both && low > 0) {  // It has to stay possible to finish.
    raised = low > kFar ? low : std::max(PowerOfTwoBelow(2 * low - 1), kLeastRaised);
    if (lowered != kNoBound && raised > lowered / 2) return;
  }
  low = raised;
  high = lowered;
}

StateId Automaton::WithCounts(StateId id, Counts how, int32_t reach, int depth) {
  // Whether an intersection can be finished may turn on a count of any size.
  if (id <= kEnd || depth > limits::kRecursion || (how == Counts::kSame && table_.has_both))
    return id;
  if (const int32_t known = Recall(Known::kCounts, id, int(how)); known >= 0) return known;
  States stacks;
  AppendStacks(id, stacks);
  for (StateId& stack : stacks) {
    if (stack == kEnd) continue;
    Cell cell = CellOf(stack);
    cell.rest = WithCounts(cell.rest, how, reach, depth + 1);
    if (cell.frame == Frame::kRepeat) {
      Recount(cell, how, reach);
    } else if (cell.frame == Frame::kBoth) {
      cell.both.left = WithCounts(cell.both.left, how, reach, depth + 1);
      cell.both.right = WithCounts(cell.both.right, how, reach, depth + 1);
    }
    stack = Intern(cell);
  }
  return Remember(Known::kCounts, id, int(how), Union(stacks, depth));
}

// Twice the least count, plus one for a minimum. Or one of the two below.
int32_t Automaton::LeastCountKey(StateId id, NodeId repeat, int depth) {
  if (id <= kEnd) return kNoFrames;
  if (depth > limits::kRecursion) return kNoCommonCount;
  if (const int32_t known = Recall(Known::kLeastCount, id); known >= 0) return known;
  int32_t least = kNoFrames;
  const auto include = [&](int32_t key) {
    const bool is_mixed = least != kNoFrames && key != kNoFrames && (least ^ key) & 1;
    least = is_mixed ? kNoCommonCount : std::min(least, key);
  };
  States stacks;
  AppendStacks(id, stacks);
  usage_.Spend(stacks.size());
  for (const StateId stack : stacks) {
    const Cell cell = CellOf(stack);
    if (stack != kEnd) include(LeastCountKey(cell.rest, repeat, depth + 1));
    if (cell.frame == Frame::kBoth) {
      include(LeastCountKey(cell.both.left, repeat, depth + 1));
      include(LeastCountKey(cell.both.right, repeat, depth + 1));
    } else if (cell.frame == Frame::kRepeat && cell.node == repeat) {
      const auto [low, high] = cell.rounds;
      const bool counts = std::max(low, high) < kFar && (low > 0 || high != kNoBound);
      include(!counts ? kNoCommonCount : low > 0 ? 2 * low + 1 : 2 * high);
    }
  }
  return Remember(Known::kLeastCount, id, 0, least);
}

Automaton::LeastCount Automaton::LeastCountOf(StateId id, NodeId repeat) {
  const int32_t key = LeastCountKey(id, repeat, 0);
  return key == kNoFrames ? LeastCount() : LeastCount{key / 2, key % 2 == 1};
}

StateId Automaton::AddRounds(StateId id, NodeId repeat, int32_t rounds, int depth) {
  if (rounds == 0 || LeastCountKey(id, repeat, depth) == kNoFrames) return id;
  if (const int32_t known = Recall(Known::kAddedRounds, id, rounds); known >= 0) return known;
  States stacks;
  AppendStacks(id, stacks);
  for (StateId& stack : stacks) {
    if (stack == kEnd) continue;
    Cell cell = CellOf(stack);
    cell.rest = AddRounds(cell.rest, repeat, rounds, depth + 1);
    if (cell.frame == Frame::kBoth) {
      cell.both.left = AddRounds(cell.both.left, repeat, rounds, depth + 1);
      cell.both.right = AddRounds(cell.both.right, repeat, rounds, depth + 1);
    } else if (cell.frame == Frame::kRepeat && cell.node == repeat) {
      if (cell.rounds.low > 0) cell.rounds.low += rounds;
      if (cell.rounds.high != kNoBound) cell.rounds.high += rounds;
    }
    stack = Intern(cell);
  }
  return Remember(Known::kAddedRounds, id, rounds, Union(stacks, depth));
}

}  // namespace grammar_guard
