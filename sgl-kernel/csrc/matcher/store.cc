#include "matcher/store.h"

#include <algorithm>

#include "matcher/grammar.h"

namespace grammar_guard {

Store::Store(Tokens tokens, int64_t budget_bytes, bool keeps_masks)
    : tokens(std::move(tokens)),
      keeps_masks(keeps_masks),
      budget_bytes_(budget_bytes),
      evict_above_(budget_bytes) {}

void Store::BeginCall() {
  ++lexeme_masks.clock;
  borrowed_.clear();
  if (usage->bytes > evict_above_) Evict();
  BeginRequest();
}

void Store::Clear() {
  for (const auto& each : std::exchange(grammars_, {})) {
    if (const auto grammar = each.lock()) grammar->DropStates();
  }
  lexemes.known.clear();
  known.Clear();
  evict_above_ = budget_bytes_;
}

void Store::Track(std::weak_ptr<Grammar> grammar) {
  if (grammars_.size() == grammars_.capacity()) {
    const auto is_gone = [](const auto& each) { return each.expired(); };
    grammars_.erase(std::remove_if(grammars_.begin(), grammars_.end(), is_gone), grammars_.end());
  }
  grammars_.push_back(std::move(grammar));
}

// Frees an eighth of the budget, so that no one step pays for much. What has grown to a quarter of
// it goes first, and then what was used longest ago.
void Store::Evict() {
  struct Candidate {
    uint64_t last_used;
    Grammar* grammar;
    const std::string* lexeme;
  };
  const auto age = [&](int64_t bytes, uint64_t used) {
    return bytes > budget_bytes_ / 4 ? 0 : used;
  };
  std::vector<std::shared_ptr<Grammar>> grammars;
  std::vector<Candidate> candidates;
  for (const auto& each : std::exchange(grammars_, {})) {
    if (const auto grammar = each.lock()) {
      grammars.push_back(grammar);
      candidates.push_back(
          {age(grammar->StateBytes(), grammar->last_used), grammar.get(), nullptr});
    }
  }
  for (const auto& [data, lexeme] : lexemes.known) {
    // A lexeme goes with the last grammar that uses it, unless it is too large.
    if (lexeme.use_count() == 1 || age(lexeme->meter.bytes(), 1) == 0) {
      candidates.push_back({age(lexeme->meter.bytes(), lexeme->last_used), nullptr, &data});
    }
  }
  std::sort(candidates.begin(), candidates.end(),
            [](auto& left, auto& right) { return left.last_used < right.last_used; });
  known.Clear();
  const int64_t goal = budget_bytes_ - budget_bytes_ / 8;
  for (const Candidate& candidate : candidates) {
    if (usage->bytes <= goal) break;
    if (candidate.grammar) {
      candidate.grammar->DropStates();
      continue;
    }
    const auto found = lexemes.known.find(*candidate.lexeme);
    for (size_t i = 0; i < grammars.size() && found->second.use_count() > 1; ++i) {
      if (grammars[i]->Uses(*found->second)) grammars[i]->DropStates();
    }
    lexemes.known.erase(found);
  }
  if (usage->bytes > goal) lexemes.known.clear();
  for (const auto& grammar : grammars) {
    if (grammar->StateBytes() > 0) grammars_.push_back(grammar);
  }
  // What is left may be the masks in a pool, which nothing here can free.
  evict_above_ = std::max(budget_bytes_, usage->bytes + budget_bytes_ / 8);
}

}  // namespace grammar_guard
