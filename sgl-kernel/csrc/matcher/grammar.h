#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "masks/closing.h"
#include "masks/walk.h"
#include "matcher/store.h"

namespace grammar_guard {

// A loaded table, with the states and masks that its requests have met: the automaton over tokens.
//
// A text token counts as its bytes. So does a control token that the grammar *spells*, except as
// the content of a quoted string. A token terminal takes tokens by id.
class Grammar : public std::enable_shared_from_this<Grammar> {
 public:
  // With `closes`, its requests may be given a budget of tokens to finish within.
  Grammar(std::shared_ptr<Store> store, std::string_view table, std::vector<int32_t> spelled,
          bool closes);

  Store& store() const { return *store_; }
  const Table& table() const { return table_; }
  bool closes() const { return closes_; }

  // State numbers hold only while `epoch()` stays the same, which it does within one call.
  uint64_t epoch() const { return epoch_; }
  Automaton& automaton() { return Live().automaton; }
  StateId Start() { return automaton().Start(table_.root); }
  StateId Advance(StateId state, int64_t token);
  // An end id that closes the grammar need not have come yet.
  bool IsComplete(StateId state);

  // These are valid until the next call. They hold no end id.
  const Mask& MaskAt(StateId state);
  // Less the tokens after which the reply cannot be finished, if `left` may still come with them.
  // It is the very object that `MaskAt` gives where that removes nothing.
  const Mask& MaskWithin(StateId state, const Mask& whole, int64_t left);
  int32_t Need(StateId state) { return Live().completions.Need(state); }

  // For the store.
  int64_t StateBytes() const { return live_ ? live_->meter.bytes() : 0; }
  bool Uses(const Lexeme& lexeme) const { return live_ && live_->automaton.Uses(lexeme); }
  void DropStates();
  uint64_t last_used = 0;

 private:
  struct States {
    explicit States(Grammar& grammar);

    Meter meter;
    Automaton automaton;
    Completions completions;
    std::vector<MaskPtr> masks;  // Those that states point to.
    std::unordered_map<int32_t, MaskPtr> token_sets;
    std::unordered_map<StateId, int32_t> most_need_after;
    std::map<std::pair<StateId, int64_t>, MaskPtr> narrowed;  // Null where nothing is removed.
  };

  States& Live() { return live_ ? *live_ : Revive(); }
  States& Revive();
  void MeasureForClosing();

  bool Takes(NodeId terminal, int32_t token) const;
  StateId AfterSpelling(StateId state, int32_t token);
  void AddOtherTokens(StateId state, const std::function<bool(StateId)>& filter, MaskRecipe& out);
  const Mask* MaskOfTerminal(NodeId terminal);
  MaskPtr WithoutRepeats(StateId state, MaskPtr mask);
  MaskPtr Narrow(StateId state, const Mask& whole, int32_t most);

  std::shared_ptr<Store> store_;
  Table table_;
  std::vector<int32_t> spelled_;
  const bool closes_;
  // By how much distances in bytes, and needs in tokens, may be too low.
  int32_t distance_error_ = 0, need_error_ = 0;
  bool fills_sets_ = false;  // A completion may have to hold several values of one set.
  std::unique_ptr<States> live_;
  uint64_t epoch_ = 1;
};

}  // namespace grammar_guard
