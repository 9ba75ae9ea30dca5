#include "matcher/automaton_answer.h"

#include "automaton/copier.h"

namespace grammar_guard {

AutomatonAnswer::AutomatonAnswer(std::shared_ptr<Grammar> grammar) : grammar_(std::move(grammar)) {
  grammar_->answers_.insert(this);
}

AutomatonAnswer::~AutomatonAnswer() { grammar_->answers_.erase(this); }

Position AutomatonAnswer::position() {
  grammar_->last_used = grammar_->store().clock();
  if (positions_.empty()) positions_.push_back({grammar_->Start()});
  for (size_t length; (length = dropped_ + positions_.size() - 1) < tokens().size();) {
    positions_.push_back(grammar_->Advance(positions_.back(), tokens()[length], length));
  }
  return positions_.back();
}

StateId AutomatonAnswer::RecentState(size_t length) const {
  return length - dropped_ < positions_.size() ? positions_[length - dropped_].state : kDead;
}

// Only a token terminal may. Texts and classes hold whole characters.
bool AutomatonAnswer::MayTakeAnyBytes() {
  return !grammar_->table().token_sets.empty() && grammar_->automaton().Open(state()).reads_tokens;
}

bool AutomatonAnswer::Advance(int64_t token) {
  const Position next = grammar_->Advance(position(), token, tokens().size());
  if (next.state != kDead) positions_.push_back(next);
  return next.state != kDead;
}

void AutomatonAnswer::Retreat(size_t) {
  if (tokens().size() < dropped_) return ForgetPositions();
  positions_.resize(std::min(positions_.size(), tokens().size() + 1 - dropped_));
}

void AutomatonAnswer::MoveTo(StateCopier& copier) {
  const size_t old =
      positions_.size() - std::min<size_t>(positions_.size(), limits::kKeptPositions);
  positions_.erase(positions_.begin(), positions_.begin() + old);
  dropped_ += old;
  for (Position& position : positions_) position.state = copier.Copy(position.state);
  work.NoteEviction();
}

void AutomatonAnswer::ForgetPositions() {
  positions_.clear();
  dropped_ = 0;
  work.NoteEviction();
}

}  // namespace grammar_guard
