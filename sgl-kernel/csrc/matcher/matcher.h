#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "matcher/grammar.h"

namespace grammar_guard {

class StateCopier;

// One request's position in a grammar. Its methods are called with the store's lock held, inside
// `Attempt`, and may throw TooMuchWork.
class Matcher {
 public:
  explicit Matcher(std::shared_ptr<Grammar> grammar);
  Matcher(const Matcher&) = delete;
  ~Matcher();

  Grammar& grammar() const { return *grammar_; }
  const std::vector<int32_t>& tokens() const { return tokens_; }

  // Runs `body()` with at most `work` to spend. Returns false if that ran out, in which case what
  // it found is stored and another attempt gets further. Throws TooMuchWork once the attempts for
  // one token pass the request's own limit.
  template <typename Body>
  bool Attempt(int64_t work, Body body) {
    const int64_t own_limit = BeginAttempt(work);
    try {
      body();
    } catch (const TooMuchWork&) {
      if (!EndFailedAttempt(own_limit)) throw;
      return false;
    }
    EndAttempt();
    return true;
  }
  static constexpr int64_t kAnyWork = INT64_MAX;
  // Whether the last attempt only built again what an eviction had dropped.
  bool WasRebuilding() const { return was_rebuilding_; }
  // The least work with which another attempt is sure to get further.
  int64_t least_useful_work() const { return least_useful_work_; }

  // These are valid until the next attempt.
  Position position();
  StateId state() { return position().state; }
  // The state after the first `length` tokens, or kDead if that is no longer kept.
  StateId RecentState(size_t length) const;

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

  // For `Grammar::Compact`.
  void MoveTo(StateCopier& copier);
  void ForgetPositions();

  // The ids that end a complete reply, from this many tokens on or where nothing else may come.
  std::vector<int32_t> end_ids;
  int64_t earliest_end = 0;
  // The tokens that it may take in all, if its grammar closes.
  int64_t budget = kNoBudget;
  static constexpr int64_t kNoBudget = INT64_MAX;

  // For the batch calls.
  bool may_wait = false;
  bool is_set_aside = false;   // It has failed or has to wait, so they leave it alone.
  int64_t unpaid_work = 0;     // Of accepting, which cannot wait. Its next mask pays for it.
  double waiting_seconds = 0;  // Of the attempts at the mask that it waits for.

 private:
  int64_t BeginAttempt(int64_t work);  // Returns what is left of its own limit.
  bool EndFailedAttempt(int64_t own_limit);
  void EndAttempt();
  bool IsNarrowedNow();

  std::shared_ptr<Grammar> grammar_;
  std::vector<int32_t> tokens_;
  std::vector<Position> positions_;  // After the first `dropped_` tokens, and after each later one.
  size_t dropped_ = 0;
  size_t first_narrowed_ = SIZE_MAX;  // Among the masks of the tokens that it holds.

  int64_t own_work_ = 0;         // In all, less what was spent on rebuilding.
  int64_t rebuilding_work_ = 0;  // What it may still spend, since an eviction, and not be charged.
  int64_t unfinished_work_ = 0;  // Of the attempts that ran out, since the last that did not.
  int64_t least_useful_work_ = 0, bytes_before_ = 0;
  bool was_rebuilding_ = false;
};

}  // namespace grammar_guard
