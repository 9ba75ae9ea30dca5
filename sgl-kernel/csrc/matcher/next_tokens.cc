// A request's mask: that of its thinking or of its answer, within its budget, and with its end ids.
#include "base/contains.h"
#include "matcher/automaton_answer.h"
#include "matcher/matcher.h"

namespace grammar_guard {

const Mask& Matcher::NextTokens() {
  if (HasEnded()) return *store_->nothing;
  const Allowed allowed = AllowedNow();
  if (allowed.may_end) {
    const bool offers_ends = IsLongEnough() || allowed.mask->IsEmpty();
    return offers_ends ? store_->Edited(*allowed.mask, offered_ends_) : *allowed.mask;
  }
  std::vector<int32_t> closing;
  for (const int32_t id : ends_.spelled) {
    if (Probe([&](State& next) { return ClosesAsText(next, id); })) closing.push_back(id);
  }
  return store_->Edited(*allowed.mask, closing);
}

Matcher::Allowed Matcher::AllowedNow() {
  if (now().phase != Phase::kThinking) return thinking_.markers ? AroundAnswer() : InAnswer();
  return thinking_.is_in_grammar ? InThinkingOfGrammar() : InThinking();
}

Matcher::Allowed Matcher::InAnswer() {
  const Mask& whole = answer_->NextTokens();
  const Mask* mask = &whole;
  if (budget_ != kNoBudget) {
    AutomatonAnswer& answer = ClosingAnswer();
    mask = &answer.grammar().MaskWithin(answer.state(), whole, TokensLeft());
  }
  const bool is_narrowed = mask != &whole;
  if (bad_words_ && !ThinksInGrammar()) {
    mask = &bad_words_->Filter(*mask, now().words, answer_->AsAutomaton());
  }
  const bool may_break = now().utf8 != Utf8::kWhole || answer_->MayTakeAnyBytes();
  return {may_break ? &ValidUtf8(*mask) : mask, IsComplete(), is_narrowed};
}

// The answer's tokens, and the one that starts to think where that may come instead.
Matcher::Allowed Matcher::AroundAnswer() {
  Allowed allowed = InAnswer();
  const bool is_first = now().phase == Phase::kEither;
  const int32_t opener = is_first ? thinking_.opener : thinking_.reopener;
  if (opener < 0) return allowed;
  if (!is_first && !MayThinkMore()) {
    allowed.mask = &store_->Edited(*allowed.mask, {}, {opener});
  } else if (!thinking_.is_in_grammar && (is_first || MayReopen())) {
    const int64_t marker = thinking_.markers->end_ids().size();
    const bool has_time = TokensLeft() > marker + AnswerNeed();
    allowed.mask = has_time ? &store_->Edited(*allowed.mask, {opener})
                            : &store_->Edited(*allowed.mask, {}, {opener});
    allowed.is_narrowed |= !has_time;
  }
  return allowed;
}

Matcher::Allowed Matcher::InThinking() {
  const ThinkingMarkers& markers = *thinking_.markers;
  const bool has_time = TokensLeft() > int64_t(markers.end_ids().size()) + AnswerNeed();
  if (!has_time || !MayThinkMore()) {
    return {&store_->Edited(*store_->nothing, {NextEndOfThinking()}), false, MayThinkMore()};
  }
  auto& needs = into_answer_[{now().partial, now().answer_length}];
  const std::vector<int32_t>& endings = markers.IntoAnswer(now().partial);
  while (needs.size() < endings.size()) {
    const int32_t token = endings[needs.size()];
    const auto need = [&](State& next) { return Think(next, token) ? AnswerNeed() : kNever; };
    needs.emplace_back(token, Probe(need));
  }

  bool is_narrowed = false;
  removed_ = thinking_.excluded;
  for (const auto& [token, need] : needs) {
    if (need >= std::min<int64_t>(TokensLeft(), kNever)) removed_.push_back(token);
    is_narrowed |= need >= TokensLeft() && need < kNever;
  }
  for (const int32_t id : ends_.ids) {
    const bool is_banned = store_->tokens.KindOf(id) == TokenKind::kEnd;
    if (!is_banned && !Contains(ends_.textual, id)) removed_.push_back(id);
  }
  if (thinking_.forbids_empty_block && now().is_block_empty) {
    removed_.insert(removed_.end(), markers.end_ids().begin(), markers.end_ids().end());
  }
  const bool may_end = IsComplete();
  return {&store_->Edited(markers.free_text(), {}, removed_), may_end, is_narrowed};
}

Matcher::Allowed Matcher::InThinkingOfGrammar() {
  Allowed allowed = InAnswer();
  if (!HasOpening()) return allowed;
  if (MayThinkMore()) {
    removed_ = thinking_.excluded;
    if (thinking_.forbids_empty_block && now().is_block_empty) {
      const std::vector<int32_t>& end_ids = thinking_.markers->end_ids();
      removed_.insert(removed_.end(), end_ids.begin(), end_ids.end());
    }
    allowed.mask = &store_->Edited(*allowed.mask, {}, removed_);
  } else if (const int32_t token = NextEndOfThinking(); allowed.mask->Has(token)) {
    allowed.mask = &store_->Edited(*store_->nothing, {token});
  }
  return allowed;
}

// Open text keeps one mask for many tokens, so the last result is kept.
const Mask& Matcher::ValidUtf8(const Mask& mask) {
  if (last_utf8_.whole.get() != &mask || last_utf8_.utf8 != now().utf8) {
    const std::vector<uint32_t>& valid = store_->tokens.ValidAfter(now().utf8);
    MaskRecipe recipe;
    recipe.bits.resize(valid.size());
    mask.AddTo(recipe.bits.data());
    uint32_t lost = 0;
    for (size_t w = 0; w < valid.size(); ++w) {
      lost |= recipe.bits[w] & ~valid[w];
      recipe.bits[w] &= valid[w];
    }
    const MaskPtr whole = mask.shared_from_this();
    last_utf8_ = {whole, lost ? store_->known.Find(recipe) : whole, now().utf8};
  }
  return store_->Borrow(last_utf8_.valid);
}

bool Matcher::MayThinkMore() const {
  return thinking_.max_tokens < 0 || std::max(now().thought, 0) < thinking_.max_tokens;
}

// Whether the text so far starts with an opening, or may yet.
bool Matcher::HasOpening() const {
  const auto fits = [&](std::string_view opening) {
    for (auto token = answer_->tokens().begin(); token != answer_->tokens().end(); ++token) {
      const std::string_view bytes = store_->tokens.BytesOf(*token).substr(0, opening.size());
      if (opening.substr(0, bytes.size()) != bytes) return false;
      if (opening.remove_prefix(bytes.size()); opening.empty()) break;
    }
    return true;
  };
  const std::vector<std::string>& openings = thinking_.openings;
  return openings.empty() || std::any_of(openings.begin(), openings.end(), fits);
}

// The first of the end marker's tokens that the reply does not end with already.
int32_t Matcher::NextEndOfThinking() const {
  const std::vector<int32_t>& ids = thinking_.markers->end_ids();
  const auto is_same = [](int32_t id, const State& state) { return id == state.token; };
  size_t matched = std::min(ids.size() - 1, states_.size());
  while (!std::equal(ids.begin(), ids.begin() + matched, states_.end() - matched, is_same))
    --matched;
  return ids[matched];
}

// 0 without a budget.
int64_t Matcher::AnswerNeed() {
  if (budget_ == kNoBudget || answer_->IsComplete()) return 0;
  AutomatonAnswer& answer = ClosingAnswer();
  return answer.grammar().Need(answer.state());
}

int64_t Matcher::Need() {
  AutomatonAnswer& answer = ClosingAnswer();
  const int64_t marker = ThinksFreely() ? thinking_.markers->end_ids().size() : 0;
  return marker + (answer.IsComplete() ? 0 : answer.grammar().Need(answer.state()));
}

}  // namespace grammar_guard
