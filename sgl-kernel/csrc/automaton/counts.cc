// States that differ only in their counts. Each token inside a counted repeat leads to a new state,
// and these functions let its mask be taken from those of states that come up again and again.
#include "automaton/automaton.h"

namespace grammar_guard {
namespace {

constexpr int32_t kLeastRounded = 8;  // A lower maximum decides too many tokens.
constexpr int32_t kLeastRaised = 32;

int32_t PowerOfTwoBelow(int32_t count) { return 1 << (31 - __builtin_clz(count)); }

}  // namespace

void Automaton::Recount(Cell& repeat, Counts how, int32_t reach) const {
  int32_t &low = repeat.a, &high = repeat.b;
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
      cell.a = WithCounts(cell.a, how, reach, depth + 1);
      cell.b = WithCounts(cell.b, how, reach, depth + 1);
    }
    stack = Intern(cell);
  }
  return Remember(Known::kCounts, id, int(how), Union(stacks, depth));
}

}  // namespace grammar_guard
