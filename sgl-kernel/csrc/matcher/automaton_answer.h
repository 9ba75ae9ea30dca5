#pragma once

#include <memory>
#include <vector>

#include "matcher/answer.h"
#include "matcher/grammar.h"

namespace grammar_guard {

class StateCopier;

// An answer under a grammar of our own automaton.
class AutomatonAnswer final : public Answer {
 public:
  explicit AutomatonAnswer(std::shared_ptr<Grammar> grammar);
  ~AutomatonAnswer() override;

  Grammar& grammar() const { return *grammar_; }

  // These are valid until the next attempt.
  Position position();
  StateId state() { return position().state; }
  // The state after the first `length` tokens, or kDead if that is no longer kept.
  StateId RecentState(size_t length) const;

  const Mask& NextTokens() override { return grammar_->MaskAt(state()); }
  bool IsComplete() override { return grammar_->IsComplete(state()); }
  bool MayTakeAnyBytes() override;
  AutomatonAnswer* AsAutomaton() override { return this; }

  // For `Grammar::Compact`.
  void MoveTo(StateCopier& copier);
  void ForgetPositions();

 private:
  bool Advance(int64_t token) override;
  void Retreat(size_t count) override;

  std::shared_ptr<Grammar> grammar_;
  std::vector<Position> positions_;  // After the first `dropped_` tokens, and after each later one.
  size_t dropped_ = 0;
};

}  // namespace grammar_guard
