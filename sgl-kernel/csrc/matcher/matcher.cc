// Taking a token: as thinking, as a part of the answer, or as the end.
#include "matcher/matcher.h"

#include "base/check.h"
#include "base/contains.h"
#include "matcher/automaton_answer.h"

namespace grammar_guard {

Matcher::Matcher(std::shared_ptr<Store> store, std::unique_ptr<Answer> answer)
    : store_(std::move(store)), answer_(std::move(answer)) {}

void Matcher::ThinkFirst(ThinkingRules rules) {
  thinking_ = std::move(rules);
  states_ = {now()};
  states_[0].phase = thinking_.start;
  states_[0].is_block_empty = thinking_.start == Phase::kThinking;
  states_[0].thought = thinking_.start == Phase::kThinking ? 0 : -1;
}

void Matcher::Start(EndRules rules) {
  ends_ = std::move(rules);
  states_ = {now()};
  offered_ends_.clear();
  for (const int32_t id : ends_.ids) {
    if (!(ends_.keeps_textual && Contains(ends_.textual, id))) offered_ends_.push_back(id);
  }
}

void Matcher::SetBudget(int64_t tokens) {
  ClosingAnswer();
  budget_ = length() + std::clamp<int64_t>(tokens, 0, kNever);
  into_answer_.clear();
}

AutomatonAnswer& Matcher::ClosingAnswer() {
  AutomatonAnswer* answer = answer_->AsAutomaton();
  Check(answer && answer->grammar().closes(), "the grammar was not loaded for closing in budget");
  return *answer;
}

AutomatonAnswer* Matcher::AnsweringAutomaton() {
  return ThinksFreely() || HasEnded() ? nullptr : answer_->AsAutomaton();
}

bool Matcher::IsComplete(const State& state) {
  const bool must_answer = state.phase == Phase::kThinking && !thinking_.is_in_grammar;
  return (!must_answer || thinking_.may_end) && state.utf8 == Utf8::kWhole && answer_->IsComplete();
}

Matcher::Outcome Matcher::Accept(int64_t token) {
  if (HasEnded() || token < 0 || token >= store_->tokens.size()) return Outcome::kRejected;
  State next = now();
  next.token = token;
  next.was_narrowed = next.was_narrowed || (budget_ != kNoBudget && AllowedNow().is_narrowed);
  const Outcome outcome = next.outcome = Decide(next, token);
  if (outcome == Outcome::kRejected || outcome == Outcome::kEnded) {
    answer_->RollBackTo(now().answer_length);
  }
  next.answer_length = answer_->tokens().size();
  if (outcome != Outcome::kRejected) states_.push_back(next);
  return outcome;
}

Matcher::Outcome Matcher::Decide(State& next, int64_t token) {
  if (!Contains(ends_.ids, token)) return Take(next, token) ? Outcome::kTaken : Outcome::kRejected;
  const bool is_textual = Contains(ends_.textual, token);
  if (is_textual && ends_.keeps_textual) {
    if (!Take(next, token)) return Outcome::kRejected;
    const bool ends = IsLongEnough() && IsComplete(next);
    return ends ? Outcome::kEndedAsText : Outcome::kTaken;
  }
  const bool is_complete = IsComplete();
  if (!is_complete && Contains(ends_.spelled, token)) {
    return ClosesAsText(next, token) ? Outcome::kEndedAsText : Outcome::kRejected;
  }
  if (State taken = next; is_textual && !(is_complete && IsLongEnough()) && Take(taken, token)) {
    next = taken;
    return Outcome::kTaken;
  }
  return is_complete ? Outcome::kEnded : Outcome::kRejected;
}

bool Matcher::Take(State& next, int64_t token) {
  if (next.phase == Phase::kEither) {
    next.phase = token == thinking_.opener ? Phase::kThinking : Phase::kAnswer;
    next.thought = token == thinking_.opener ? 0 : -1;
  }
  if (next.phase == Phase::kThinking) return Think(next, token);
  if (token != thinking_.reopener || !MayReopen()) return Give(next, token);
  next.phase = Phase::kThinking;
  next.thought = std::max(next.thought, 0);
  next.is_block_empty = true;
  return !thinking_.is_in_grammar || Give(next, token);
}

bool Matcher::Think(State& next, int32_t token) {
  const ThinkingMarkers& markers = *thinking_.markers;
  const ThinkingMarkers::Step step = markers.After(next.partial, token);
  next.partial = step.partial;
  next.is_block_empty = false;
  next.thought += !step.answer_start;
  if (step.answer_start) next.phase = Phase::kAnswer;
  if (!step.answer_start && StartsCall(next, token)) return true;
  if (thinking_.is_in_grammar) return Give(next, token);
  if (step.answer_start) return GiveAnswerStart(next, token, *step.answer_start);
  return store_->tokens.KindOf(token) != TokenKind::kEnd || markers.free_text().Has(token);
}

// If it returns false, it has changed nothing.
bool Matcher::StartsCall(State& next, int32_t token) {
  const std::vector<std::string>& starts = thinking_.call_starts;
  if (starts.empty()) return false;
  std::string text(store_->tokens.BytesOf(token));
  const size_t own = text.size();
  for (size_t i = length(); i > 0 && text.size() < own + limits::kLongestCallStart; --i) {
    text.insert(0, store_->tokens.BytesOf(states_[i].token));
  }
  if (text.find(starts[0][0]) == text.npos) return false;
  for (const std::string& start : starts) {
    const size_t at = text.find(start, text.size() - std::min(text.size(), own + start.size() - 1));
    if (at == text.npos) continue;
    State tried = next;
    tried.phase = Phase::kAnswer;
    const bool is_taken =
        thinking_.is_in_grammar ? Give(tried, token) : GiveText(tried, text.substr(at));
    if (is_taken && AnswerNeed() < TokensLeft()) return next = tried, true;
    answer_->RollBackTo(now().answer_length);
  }
  return false;
}

bool Matcher::Give(State& next, int64_t token) {
  if (next.utf8 != Utf8::kWhole || answer_->MayTakeAnyBytes()) {
    if ((next.utf8 = store_->tokens.Utf8After(next.utf8, token)) == Utf8::kInvalid) return false;
  }
  if (bad_words_ && !ThinksInGrammar() && !bad_words_->Read(next.words, token)) return false;
  return answer_->Accept(token);
}

bool Matcher::GiveText(State& next, std::string_view text) {
  const std::optional<std::vector<int32_t>> tokens = store_->tokens.Spell(text);
  const auto give = [&](int32_t token) { return Give(next, token); };
  return tokens && std::all_of(tokens->begin(), tokens->end(), give);
}

bool Matcher::GiveAnswerStart(State& next, int32_t token, const std::string& text) {
  return text == thinking_.markers->TextOf(token) ? Give(next, token) : GiveText(next, text);
}

bool Matcher::ClosesAsText(State& next, int32_t end_id) {
  return !ThinksFreely() && GiveText(next, store_->tokens.BytesOf(end_id)) && answer_->IsComplete();
}

// Before its answer has begun, or where the grammar itself offers the token.
bool Matcher::MayReopen() {
  if (now().thought >= 0 && answer_->tokens().empty()) return true;
  return Probe([&](State& next) { return Give(next, thinking_.reopener); });
}

void Matcher::Rollback(size_t count) {
  Check(count <= length(), "cannot take back more tokens than were accepted");
  states_.resize(states_.size() - count);
  answer_->RollBackTo(now().answer_length);
}

std::optional<std::string> Matcher::AnswerAt(size_t kept, const std::vector<int64_t>& extra) {
  if (kept > length()) return std::nullopt;
  const std::vector<State> later(states_.begin() + kept + 1, states_.end());
  const std::vector<int32_t> given(answer_->tokens().begin() + states_[kept].answer_length,
                                   answer_->tokens().end());
  Rollback(later.size());
  const auto text = Probe([&](State& next) -> std::optional<std::string> {
    const auto take = [&](int64_t token) {
      return token >= 0 && token < store_->tokens.size() && Take(next, token);
    };
    if (!std::all_of(extra.begin(), extra.end(), take)) return std::nullopt;
    if (!IsComplete(next)) return std::nullopt;
    std::string bytes;
    for (const int32_t token : answer_->tokens()) bytes += store_->tokens.BytesOf(token);
    return bytes;
  });
  for (const int32_t token : given) {
    if (!answer_->Accept(token)) throw std::logic_error("a token that was taken is now refused");
  }
  states_.insert(states_.end(), later.begin(), later.end());
  return text;
}

std::string Matcher::AnswerSoFar(size_t kept) const {
  std::string bytes;
  for (int32_t i = 0; i < states_[std::min(kept, length())].answer_length; ++i) {
    bytes += store_->tokens.BytesOf(answer_->tokens()[i]);
  }
  return bytes;
}

bool Matcher::WasNarrowed(size_t count) {
  if (states_[std::min(count, length())].was_narrowed) return true;
  return count > length() && budget_ != kNoBudget && !HasEnded() && AllowedNow().is_narrowed;
}

}  // namespace grammar_guard
