#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "masks/closing.h"
#include "masks/walk.h"
#include "matcher/store.h"

namespace grammar_guard {

class AutomatonAnswer;

// Where a request is. Inside a long counted string, the state stays the same from one token to the
// next, and only the rounds that its lexeme has banked change.
struct Position {
  StateId state;
  int32_t banked = 0;  // If not 0, it stands for the count in the state's top frame.
};

// A loaded table, with the states and masks that its requests have met: the automaton over tokens.
//
// A text token counts as its bytes. So does a control token that the grammar *spells*, except as
// the content of a quoted string. A token terminal takes tokens by id.
class Grammar : public std::enable_shared_from_this<Grammar> {
 public:
  // With `closes`, its requests may be given a budget of tokens to finish within. With a `prompt`,
  // its quotes come from that, and so it serves one request.
  Grammar(std::shared_ptr<Store> store, std::string_view table, std::vector<int32_t> spelled,
          bool closes, const std::vector<int64_t>* prompt = nullptr);

  Store& store() const { return *store_; }
  const Table& table() const { return table_; }
  bool closes() const { return closes_; }
  const std::vector<int32_t>& spelled() const { return spelled_; }

  // State numbers hold until the next `Store::BeginRequest`.
  Automaton& automaton() { return Live().automaton; }
  StateId Start() { return automaton().Start(table_.root); }
  StateId Advance(StateId state, int64_t token);
  // `length` is the number of tokens before this one, which caps are counted by.
  Position Advance(Position position, int64_t token, int64_t length);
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
  bool IsRunning() const { return !answers_.empty(); }
  // Drops its masks and states, but for those that its requests are in.
  void Compact();
  uint64_t last_used = 0;
  int64_t kept_bytes = 0;  // After the last `Compact`.

 private:
  friend class AutomatonAnswer;

  struct States {
    explicit States(Grammar& grammar);

    Meter meter;
    Automaton automaton;
    Completions completions;
    std::vector<MaskPtr> masks;  // Those that states point to.
    std::unordered_map<int32_t, MaskPtr> token_sets;
    ScanMasks scan_masks;
    std::unordered_map<StateId, int32_t> most_need_after;
    std::map<std::pair<StateId, int64_t>, MaskPtr> walked;    // By the state without its values.
    std::map<std::pair<StateId, int64_t>, MaskPtr> narrowed;  // Null where nothing is removed.
  };

  States& Live() { return live_ ? *live_ : Revive(); }
  States& Revive();
  void MeasureForClosing();

  StateId WithCaps(StateId state, int64_t token, int64_t length, StateId next);
  bool Takes(NodeId terminal, int32_t token) const;
  StateId AfterSpelling(StateId state, int32_t token);
  void AddOtherTokens(StateId state, const std::function<bool(StateId)>& filter, MaskRecipe& out);
  const Mask* MaskOfTerminal(NodeId terminal);
  MaskPtr WithoutRepeats(StateId state, MaskPtr mask);
  MaskPtr Narrow(StateId state, const Mask& whole, int32_t most);
  int32_t BoundNeedAfter(StateId state);
  MaskPtr WalkWithin(StateId state, const Mask& whole, int32_t most);

  std::shared_ptr<Store> store_;
  Table table_;
  std::vector<int32_t> spelled_;
  const bool closes_;
  // A plan is no longer than a distance times `distance_scale_`, plus `distance_error_`.
  int32_t distance_scale_ = 1, distance_error_ = 0;
  std::unique_ptr<States> live_;
  std::unordered_set<AutomatonAnswer*> answers_;
};

}  // namespace grammar_guard
