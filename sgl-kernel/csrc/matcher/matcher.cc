#include "matcher/matcher.h"

#include "base/check.h"

namespace grammar_guard {

StateId Matcher::StateAt(size_t length) {
  grammar_->last_used = grammar_->store().clock();
  if (epoch_ != grammar_->epoch()) {
    states_.assign(1, grammar_->Start());
    epoch_ = grammar_->epoch();
  }
  while (states_.size() <= length) {  // The grammar's states were evicted.
    grammar_->store().usage->work_left += limits::kWorkPerReplayedToken;
    states_.push_back(grammar_->Advance(states_.back(), tokens_[states_.size() - 1]));
  }
  return states_[length];
}

bool Matcher::Accept(int64_t token) {
  const StateId next = grammar_->Advance(state(), token);
  if (next == kDead) return false;
  if (first_narrowed_ == SIZE_MAX && IsNarrowedNow()) first_narrowed_ = tokens_.size();
  tokens_.push_back(token);
  states_.push_back(next);
  return true;
}

void Matcher::Rollback(size_t count) {
  Check(count <= tokens_.size(), "cannot take back more tokens than were accepted");
  tokens_.resize(tokens_.size() - count);
  if (first_narrowed_ >= tokens_.size()) first_narrowed_ = SIZE_MAX;
  states_.resize(std::min(states_.size(), tokens_.size() + 1));
}

const Mask& Matcher::MaskOf(StateId state, size_t length) {
  const Mask& whole = grammar_->MaskAt(state);
  if (budget == kNoBudget || !grammar_->closes()) return whole;
  return grammar_->MaskWithin(state, whole, budget - static_cast<int64_t>(length));
}

const Mask& Matcher::MaskWithEnds(StateId state, size_t length) {
  const Mask& mask = MaskOf(state, length);
  if (!grammar_->IsComplete(state)) return mask;
  if (static_cast<int64_t>(length) < earliest_end && !mask.IsEmpty()) return mask;
  Store& store = grammar_->store();
  store.scratch.Clear();
  store.scratch.parts.push_back(&mask);
  store.scratch.tokens = end_ids;
  return store.Borrow(store.known.Find(store.scratch));
}

bool Matcher::WasNarrowed(size_t count) {
  return first_narrowed_ < count || (count > tokens_.size() && IsNarrowedNow());
}

bool Matcher::IsNarrowedNow() {
  if (budget == kNoBudget || !grammar_->closes()) return false;
  const Mask& whole = grammar_->MaskAt(state());
  const int64_t left = budget - static_cast<int64_t>(tokens_.size());
  return &grammar_->MaskWithin(state(), whole, left) != &whole;
}

}  // namespace grammar_guard
