// Masks that leave a reply room to finish; masks/closing.h defines what a state needs.
#include "masks/new_values.h"
#include "matcher/grammar.h"

namespace grammar_guard {
namespace {

constexpr int32_t kMeasuredValues = 1024;

int32_t LongestOfFirstValues(Lexeme& lexeme, StateId start, size_t count) {
  Arena arena(lexeme.meter);
  Interner records(arena, lexeme.meter);
  const JsonValues none(records, lexeme.automaton.usage());
  const std::vector<std::string> values =
      FirstNewValues({&lexeme, &none, 0, ValueReader::kStart, start, 0, {}}, count);
  return values.empty() ? 0 : values.back().size();
}

}  // namespace

// Each lexeme here has a `Usage` of its own, since this runs without the store's lock.
void Grammar::MeasureForClosing() {
  const int32_t reach = store_->tokens.longest();
  for (size_t id = 0; id < table_.nodes.size(); ++id) {
    Node& node = table_.nodes[id];
    if (node.shortest == kNever) continue;
    if (node.kind == Kind::kBoth) {
      Lexeme both(table_.Extract(id), reach, std::make_shared<Usage>());
      node.low =
          std::min(both.automaton.ExactDistance(both.automaton.Start(both.table.root)), kFar);
      distance_error_ = std::max(distance_error_, AddLengths(node.low, node.low + 32));
    } else if (node.kind == Kind::kScan && table_.scanners[node.index].source) {
      // A distance counts a character as one byte, and the rest of a chunk as well.
      distance_scale_ = std::max(distance_scale_, 6);
      distance_error_ =
          std::max(distance_error_, RepeatLength(table_.scanners[node.index].chunk_text.length, 6));
    } else if (node.kind == Kind::kMembers) {
      for (const Option& item : table_.ChoiceOf(id).options) {
        const Node& unique = table_.nodes[item.node];
        if (unique.kind != Kind::kUnique) continue;
        distance_error_ = std::max(distance_error_, limits::kNewValueBytes);
        if (node.low < 2) continue;
        // A distance counts each value that is still to come as the shortest.
        Lexeme value(table_.Extract(unique.first), reach, std::make_shared<Usage>());
        const Node& shape = table_.nodes[unique.first];
        const StateId start =
            shape.kind == Kind::kRepeat
                ? value.automaton.Rounds(value.table.root, shape.low, shape.high, kEnd)
                : value.automaton.Start(value.table.root);
        const int32_t longest =
            LongestOfFirstValues(value, start, std::min(node.low, kMeasuredValues));
        const int32_t around = table_.nodes[node.first].shortest;
        const int32_t scale =
            AddLengths(longest, around) / std::max(AddLengths(shape.shortest, around), 1);
        distance_scale_ = std::max(distance_scale_, scale + 1 + (node.low > kMeasuredValues));
      }
    }
  }
  if (table_.has_both) table_.MeasureLengths();
}

const Mask& Grammar::MaskWithin(StateId state, const Mask& whole, int64_t left) {
  States& live = Live();
  // A token is at least a byte, so distances settle this until the end is near.
  const int64_t longest_after = live.automaton.Open(state).longest_after;
  if (longest_after * distance_scale_ + distance_error_ < left) return whole;
  if (left < 1 || left > kFar || Need(state) > left) return whole;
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
  const Usage::Doing doing(*store_->usage, Activity::kClosing);
  const MaskPtr walked = WalkWithin(automaton().Forget(state), whole, most);
  MaskRecipe recipe;
  // A walk forgets the unique string that a token ends, which the next one has to differ from.
  if (table_.has_unique) {
    for (const int32_t token : store_->tokens.reopening()) {
      const StateId next = whole.Has(token) ? Advance(state, token) : kDead;
      if (next == kDead && !walked) continue;
      (next != kDead && Need(next) <= most ? recipe.tokens : recipe.removed).push_back(token);
    }
  }
  if (!walked && recipe.removed.empty()) return nullptr;
  recipe.parts.push_back(walked ? walked.get() : &whole);
  MaskPtr mask = store_->known.Find(recipe);
  std::vector<uint32_t> before(store_->tokens.words()), after(before);
  store_->usage->Spend(before.size() / 32);
  whole.AddTo(before.data());
  mask->AddTo(after.data());
  if (before == after) return nullptr;
  if (std::any_of(after.begin(), after.end(), [](uint32_t word) { return word != 0; })) return mask;
  // A reply that is cut off at its budget is better than one with no token to choose.
  return IsComplete(state) ? store_->nothing : nullptr;
}

// No token leaves a greater need. With stored masks, this takes no walk of a string's tokens.
int32_t Grammar::BoundNeedAfter(StateId state) {
  int32_t greatest = 0;
  MaskRecipe unused;
  Walk walk(automaton(), store_->tokens, unused, &store_->lexeme_masks);
  walk.filter = [&](StateId next) { return greatest = std::max(greatest, Need(next)), true; };
  walk.on_stored = [&](int32_t bytes, StateId rest) {
    const int32_t error = table_.has_both ? distance_error_ : 0;
    greatest = std::max(greatest, AddLengths(AddLengths(bytes, error), Need(rest)));
  };
  if (!walk.Below(store_->tokens.trie(), 0, state)) return kNever;
  AddOtherTokens(state, walk.filter, unused);
  return greatest;
}

// The tokens that leave a need of at most `most`, or null if all do.
MaskPtr Grammar::WalkWithin(StateId state, const Mask& whole, int32_t most) {
  States& live = Live();
  auto bound = live.most_need_after.find(state);
  if (bound == live.most_need_after.end()) {
    const int32_t need = store_->keeps_masks && whole.HasRow() ? BoundNeedAfter(state) : kNever;
    live.meter.Add(64);
    bound = live.most_need_after.emplace(state, need).first;
  }
  if (bound->second <= most) return nullptr;
  if (const auto known = live.walked.find({state, most}); known != live.walked.end()) {
    return known->second;
  }
  int32_t greatest = 0;
  StateId last = kDead;
  bool last_fits = false;
  MaskRecipe recipe;
  Walk walk(live.automaton, store_->tokens, recipe);
  walk.filter = [&](StateId next) {
    if (next == last) return last_fits;
    const int32_t need = Need(last = next);
    greatest = std::max(greatest, need);
    return last_fits = need <= most;
  };
  walk.OverVocabulary(state);
  AddOtherTokens(state, walk.filter, recipe);
  bound->second = greatest;
  if (greatest <= most) return nullptr;
  live.meter.Add(128);
  const MaskPtr mask = store_->known.Find(recipe);
  return store_->keeps_masks ? live.walked[{state, most}] = mask : mask;
}

}  // namespace grammar_guard
