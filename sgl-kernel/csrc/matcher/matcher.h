#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "matcher/grammar.h"

namespace grammar_guard {

// One request's position in a grammar. Its methods are called with the store's lock held, after
// `Store::BeginCall`, and may throw TooMuchWork.
class Matcher {
 public:
  explicit Matcher(std::shared_ptr<Grammar> grammar) : grammar_(std::move(grammar)) {}

  Grammar& grammar() const { return *grammar_; }
  const std::vector<int32_t>& tokens() const { return tokens_; }

  // The state after the first `length` tokens, or after all. It is valid until the next call.
  StateId StateAt(size_t length);
  StateId state() { return StateAt(tokens_.size()); }

  // Changes nothing if the token is illegal. It does not look at the budget.
  bool Accept(int64_t token);
  void Rollback(size_t count);
  bool IsComplete() { return grammar_->IsComplete(state()); }

  // The tokens allowed in a state that is reached after `length` tokens, within the budget.
  const Mask& MaskOf(StateId state, size_t length);
  // The same, with the end ids where they are allowed.
  const Mask& MaskWithEnds(StateId state, size_t length);

  // Whether the budget removed a token from one of the first `count` masks.
  bool WasNarrowed(size_t count);

  // The ids that end a complete reply, from this many tokens on or where nothing else may come.
  std::vector<int32_t> end_ids;
  int64_t earliest_end = 0;
  // The tokens that it may take in all, if its grammar closes.
  int64_t budget = kNoBudget;
  static constexpr int64_t kNoBudget = INT64_MAX;
  // Set by a batch call, which then leaves the matcher alone.
  bool has_failed = false;

 private:
  bool IsNarrowedNow();

  std::shared_ptr<Grammar> grammar_;
  std::vector<int32_t> tokens_;
  std::vector<StateId> states_;  // Before each token, and after the last.
  uint64_t epoch_ = 0;
  size_t first_narrowed_ = SIZE_MAX;  // Among the masks of the tokens that it holds.
};

}  // namespace grammar_guard
