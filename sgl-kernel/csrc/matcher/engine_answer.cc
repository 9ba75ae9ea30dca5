#include "matcher/engine_answer.h"

#include "base/clock.h"
#include "base/contains.h"
#include "vocabulary/named_tokens.h"

namespace grammar_guard {

const Mask& EngineAnswer::NextTokens() {
  if (mask_) return store_.Borrow(mask_);
  const double started = ThreadSeconds();
  engine_.call(Call::kFill, 0);
  const Tokens& tokens = store_.tokens;
  const auto is_set = [&](int32_t token) { return engine_.row[token >> 5] >> (token & 31) & 1; };
  MaskRecipe recipe;
  recipe.bits = tokens.text_bits();
  for (size_t w = 0; w < recipe.bits.size(); ++w) recipe.bits[w] &= engine_.row[w];
  for (const int32_t token : engine_.terminals) {
    if (is_set(token) && tokens.KindOf(token) == TokenKind::kControl)
      recipe.tokens.push_back(token);
  }
  for (const int32_t token : engine_.spelled) {
    if (is_set(token) || MayStandForItsText(token)) recipe.tokens.push_back(token);
  }
  mask_ = store_.known.Find(recipe);
  // Its work cannot be counted or cut short, so the next mask pays for the time of this one.
  work.unpaid += (ThreadSeconds() - started) * limits::kWorkPerSecond;
  return store_.Borrow(mask_);
}

// A grammar that closes with an end id is complete just before it.
bool EngineAnswer::IsComplete() {
  bool is_complete = engine_.call(Call::kIsComplete, 0);
  for (const int32_t token : engine_.terminals) {
    if (is_complete || store_.tokens.KindOf(token) != TokenKind::kEnd) continue;
    if (!engine_.call(Call::kAccept, token)) continue;
    is_complete = engine_.call(Call::kIsComplete, 0);
    engine_.call(Call::kRollback, 1);
  }
  return is_complete;
}

bool EngineAnswer::Advance(int64_t token) {
  const TokenKind kind = store_.tokens.KindOf(token);
  const bool is_spelled = Contains(engine_.spelled, token);
  const bool is_named =
      kind == TokenKind::kControl && (is_spelled || Contains(engine_.terminals, token));
  size_t count = (kind == TokenKind::kText || is_named) && engine_.call(Call::kAccept, token);
  if (count == 0 && is_spelled && MayStandForItsText(token)) {
    count = Give(store_.tokens.BytesOf(token));
  }
  if (count == 0) return false;
  given_.push_back(given_.back() + count);
  mask_.reset();
  return true;
}

void EngineAnswer::Retreat(size_t count) {
  const size_t before = given_.back();
  given_.resize(given_.size() - count);
  mask_.reset();
  engine_.call(Call::kRollback, before - given_.back());
}

size_t EngineAnswer::Give(std::string_view bytes) {
  const std::vector<int32_t> spelling = store_.tokens.Spell(bytes).value_or(std::vector<int32_t>());
  size_t taken = 0;
  while (taken < spelling.size() && engine_.call(Call::kAccept, spelling[taken])) ++taken;
  if (taken == spelling.size()) return taken;
  if (taken > 0) engine_.call(Call::kRollback, taken);
  return 0;
}

bool EngineAnswer::MayStandForItsText(int32_t token) {
  return grammar_guard::MayStandForItsText(store_.tokens.BytesOf(token),
                                           [&](std::string_view text) {
                                             const size_t taken = Give(text);
                                             if (taken > 0) engine_.call(Call::kRollback, taken);
                                             return taken > 0;
                                           });
}

}  // namespace grammar_guard
