#include "matcher/matcher.h"

#include "automaton/copier.h"
#include "base/check.h"

namespace grammar_guard {

Matcher::Matcher(std::shared_ptr<Grammar> grammar) : grammar_(std::move(grammar)) {
  grammar_->matchers_.insert(this);
}

Matcher::~Matcher() { grammar_->matchers_.erase(this); }

int64_t Matcher::BeginAttempt(int64_t work) {
  Store& store = grammar_->store();
  store.BeginRequest();
  grammar_->last_used = store.clock();
  // Each attempt goes over some of the last one's work again, so those count for half.
  const int64_t own = limits::kWorkPerToken + rebuilding_work_ - unfinished_work_ / 2;
  store.usage->Allow(std::min(work, own));
  bytes_before_ = store.usage->bytes;
  return own;
}

// Returns whether the request may try again.
bool Matcher::EndFailedAttempt(int64_t own_limit) {
  Store& store = grammar_->store();
  const int64_t spent = store.usage->Spent();
  store.work_done += std::min(spent, own_limit);
  if (spent > own_limit) return false;
  unfinished_work_ += spent;
  // If it stored little, it ran out in a part that has to be done in one go.
  if (store.usage->bytes - bytes_before_ < 8 * spent) {
    least_useful_work_ = std::max(least_useful_work_, 2 * spent);
  }
  return true;
}

void Matcher::EndAttempt() {
  Store& store = grammar_->store();
  store.work_done += store.usage->Spent();
  const int64_t spent = store.usage->Spent() + std::exchange(unfinished_work_, 0) / 2;
  was_rebuilding_ = spent <= rebuilding_work_ && rebuilding_work_ > 0;
  own_work_ += std::max<int64_t>(spent - rebuilding_work_, 0);
  rebuilding_work_ = std::max<int64_t>(rebuilding_work_ - spent, 0);
  least_useful_work_ = 0;
}

void Matcher::MoveTo(StateCopier& copier) {
  const size_t old =
      positions_.size() - std::min<size_t>(positions_.size(), limits::kKeptPositions);
  positions_.erase(positions_.begin(), positions_.begin() + old);
  dropped_ += old;
  for (Position& position : positions_) position.state = copier.Copy(position.state);
  // At worst it finds all that it had found again, and a little of what others had.
  rebuilding_work_ = own_work_ + limits::kWorkPerToken;
}

void Matcher::ForgetPositions() {
  positions_.clear();
  dropped_ = 0;
  rebuilding_work_ = own_work_ + limits::kWorkPerToken;
}

Position Matcher::position() {
  if (positions_.empty()) positions_.push_back({grammar_->Start()});
  for (size_t length; (length = dropped_ + positions_.size() - 1) < tokens_.size();) {
    positions_.push_back(grammar_->Advance(positions_.back(), tokens_[length]));
  }
  return positions_.back();
}

StateId Matcher::RecentState(size_t length) const {
  return length - dropped_ < positions_.size() ? positions_[length - dropped_].state : kDead;
}

bool Matcher::Accept(int64_t token) {
  const Position next = grammar_->Advance(position(), token);
  if (next.state == kDead) return false;
  if (first_narrowed_ == SIZE_MAX && IsNarrowedNow()) first_narrowed_ = tokens_.size();
  tokens_.push_back(token);
  positions_.push_back(next);
  return true;
}

void Matcher::Rollback(size_t count) {
  Check(count <= tokens_.size(), "cannot take back more tokens than were accepted");
  tokens_.resize(tokens_.size() - count);
  if (first_narrowed_ >= tokens_.size()) first_narrowed_ = SIZE_MAX;
  if (tokens_.size() < dropped_) return ForgetPositions();
  positions_.resize(std::min(positions_.size(), tokens_.size() + 1 - dropped_));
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
