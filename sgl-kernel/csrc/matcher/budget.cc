// Masks that leave a reply room to finish; masks/closing.h defines what a state needs.
#include "matcher/grammar.h"

namespace grammar_guard {
namespace {

constexpr int32_t kUniqueValueBytes = 64;  // By which a new value may be longer than the shortest.
constexpr int32_t kMostNeedError = 16;

}  // namespace

void Grammar::MeasureForClosing() {
  for (size_t id = 0; id < table_.nodes.size(); ++id) {
    Node& node = table_.nodes[id];
    if (node.shortest == kNever) continue;
    if (node.kind == Kind::kBoth) {
      // With a `Usage` of its own, since this runs without the store's lock.
      Lexeme both(table_.Extract(id), std::make_shared<Usage>());
      node.low =
          std::min(both.automaton.ExactDistance(both.automaton.Start(both.table.root)), kFar);
      distance_error_ = std::max(distance_error_, AddLengths(node.low, node.low + 32));
    } else if (node.kind == Kind::kMembers) {
      const std::vector<Option>& items = table_.ChoiceOf(id).options;
      const auto is_unique = [&](auto& item) {
        return table_.nodes[item.node].kind == Kind::kUnique;
      };
      if (std::none_of(items.begin(), items.end(), is_unique)) continue;
      const auto is_needed = [&](auto& item) { return item.IsNeeded() && !is_unique(item); };
      const int32_t values =
          std::max<int32_t>(node.low - std::count_if(items.begin(), items.end(), is_needed), 1);
      distance_error_ = std::max(distance_error_, RepeatLength(kUniqueValueBytes, values));
      // A value that a walk forgot may be one that the completion means to use.
      fills_sets_ |= values > 1;
      if (fills_sets_ || table_.has_unique_items) {
        need_error_ = std::max(need_error_, std::min(values, kMostNeedError));
      }
    }
  }
  if (table_.has_both) table_.MeasureLengths();
}

const Mask& Grammar::MaskWithin(StateId state, const Mask& whole, int64_t left) {
  States& live = Live();
  // A token is at least a byte, so distances settle this until the end is near.
  if (int64_t{live.automaton.Open(state).longest_after} + distance_error_ < left) return whole;
  if (left < 1 || left > kFar || Need(state) > left) return whole;
  const auto most = live.most_need_after.find(live.automaton.Forget(state));
  if (most != live.most_need_after.end() && most->second < left) return whole;
  auto found = live.narrowed.find({state, left});
  if (found == live.narrowed.end()) {
    MaskPtr mask = Narrow(state, whole, left - 1);
    if (!store_->keeps_masks) return mask ? store_->Borrow(std::move(mask)) : whole;
    live.meter.Add(128);
    found = live.narrowed.emplace(std::pair(state, left), std::move(mask)).first;
  }
  return found->second ? *found->second : whole;
}

// Null if it removes nothing.
MaskPtr Grammar::Narrow(StateId state, const Mask& whole, int32_t most) {
  States& live = Live();
  const StateId forgotten = live.automaton.Forget(state);
  int32_t greatest = 0;
  StateId last = kDead;
  bool last_fits = false;
  MaskRecipe recipe;
  Walk walk(live.automaton, store_->tokens, recipe);
  const auto fits = [&](StateId next, int32_t error) {
    const int32_t need = AddLengths(Need(next), error);
    greatest = std::max(greatest, need);
    return need <= most;
  };
  walk.filter = [&](StateId next) {
    if (std::exchange(last, next) == next) return last_fits;
    return last_fits = fits(next, walk.forgot || forgotten != state ? need_error_ : 0);
  };
  walk.OverVocabulary(forgotten);
  AddOtherTokens(state, [&](StateId next) { return fits(next, 0); }, recipe);
  live.most_need_after[forgotten] = greatest;
  if (greatest <= most) return nullptr;

  live.completions.AppendFirstTokens(state, most, recipe.tokens);
  MaskPtr mask = store_->known.Find(recipe);
  if (table_.has_unique) mask = WithoutRepeats(state, std::move(mask));
  std::vector<uint32_t> before(store_->tokens.words()), after(before);
  whole.AddTo(before.data());
  mask->AddTo(after.data());
  return before == after ? nullptr : mask;
}

}  // namespace grammar_guard
