#include "matcher/store.h"

#include <algorithm>

#include "matcher/grammar.h"

namespace grammar_guard {

Store::Store(Tokens tokens, int64_t budget_bytes, bool keeps_masks)
    : tokens(std::move(tokens)),
      keeps_masks(keeps_masks),
      nothing(known.Find({})),
      everything(known.Find({std::vector(this->tokens.words(), ~0u), {}, {}, {}})),
      budget_bytes_(budget_bytes),
      evict_above_(budget_bytes - budget_bytes / 16) {}

void Store::BeginRequest() {
  ++lexeme_masks.clock;
  borrowed_.clear();
  has_just_evicted = usage->bytes > evict_above_;
  if (has_just_evicted) Evict();
}

const Mask& Store::Edited(const Mask& mask, const std::vector<int32_t>& added,
                          const std::vector<int32_t>& removed) {
  if (added.empty() && removed.empty()) return mask;
  scratch.Clear();
  scratch.parts.push_back(&mask);
  scratch.tokens = added;
  scratch.removed = removed;
  return Borrow(known.Find(scratch));
}

void Store::Clear() {
  const Grammars grammars = BeginEviction();
  lexemes.known.clear();
  for (const auto& grammar : grammars) grammar->Compact();
  EndEviction(grammars);
}

void Store::Track(std::weak_ptr<Grammar> grammar) {
  if (grammars_.size() == grammars_.capacity()) {
    const auto is_gone = [](const auto& each) { return each.expired(); };
    grammars_.erase(std::remove_if(grammars_.begin(), grammars_.end(), is_gone), grammars_.end());
  }
  grammars_.push_back(std::move(grammar));
}

// Frees an eighth of the budget, so that no one step pays for much. What has grown to a quarter of
// the budget goes first, then what no request uses, the oldest first, and then the largest of the
// rest. What is mostly requests' own positions stays, since copying it would free little.
void Store::Evict() {
  struct Candidate {
    std::pair<int, int64_t> order;
    Grammar* grammar;
    const std::string* lexeme;
  };
  std::vector<Candidate> candidates;
  const auto consider = [&](auto& owner, int64_t bytes, bool is_used, Candidate candidate) {
    if (is_used && bytes < 2 * owner.kept_bytes) return;
    if (bytes > budget_bytes_ / 4) {
      candidate.order = {0, -bytes};
    } else {
      candidate.order = is_used ? std::pair(2, -bytes) : std::pair(1, int64_t(owner.last_used));
    }
    candidates.push_back(candidate);
  };
  const Grammars grammars = BeginEviction();
  for (const auto& grammar : grammars) {
    consider(*grammar, grammar->StateBytes(), grammar->IsRunning(), {{}, grammar.get(), nullptr});
  }
  for (const auto& [data, lexeme] : lexemes.known) {
    consider(*lexeme, lexeme->meter.bytes(), lexeme.use_count() > 1, {{}, nullptr, &data});
  }
  std::sort(candidates.begin(), candidates.end(),
            [](auto& left, auto& right) { return left.order < right.order; });
  const int64_t goal = budget_bytes_ - 3 * (budget_bytes_ / 16);
  for (const Candidate& candidate : candidates) {
    if (usage->bytes <= goal) break;
    if (candidate.grammar) {
      candidate.grammar->Compact();
      continue;
    }
    // It leaves the index first, so that the grammars that use it move to a new one.
    const auto old = lexemes.known.extract(*candidate.lexeme);
    for (size_t i = 0; i < grammars.size() && old.mapped().use_count() > 1; ++i) {
      if (grammars[i]->Uses(*old.mapped())) grammars[i]->Compact();
    }
    if (const auto fresh = lexemes.known.find(old.key()); fresh != lexemes.known.end()) {
      fresh->second->kept_bytes = fresh->second->meter.bytes();
    }
  }
  EndEviction(grammars);
}

Store::Grammars Store::BeginEviction() {
  usage->Allow(Usage::kHopeless);  // No request pays for this.
  known.Clear();
  Grammars grammars;
  for (const auto& each : grammars_) {
    if (auto grammar = each.lock()) grammars.push_back(std::move(grammar));
  }
  return grammars;
}

void Store::EndEviction(const Grammars& grammars) {
  grammars_.clear();
  for (const auto& grammar : grammars) {
    if (grammar->StateBytes() > 0) grammars_.push_back(grammar);
  }
  // What is left may be requests' positions, or the masks in a pool, which nothing here can free.
  evict_above_ = std::max(budget_bytes_ - budget_bytes_ / 16, usage->bytes + budget_bytes_ / 8);
}

}  // namespace grammar_guard
