// Drafts for `--speculative-algorithm GRAMMAR`.
//
// `Guesser` proposes bytes that the grammar allows, `Speller` turns them into tokens, and
// `SearchDrafts` keeps the likeliest of those as a tree. A draft is only ever a guess, which the
// model then verifies, so nothing here can change a reply.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "drafts/search.h"
#include "matcher/automaton_answer.h"

namespace grammar_guard {

// What all requests share.
struct Drafter {
  explicit Drafter(std::shared_ptr<Store> own) : store(std::move(own)), speller(store->tokens) {}

  const std::shared_ptr<Store> store;
  const Speller speller;
  Habits habits;
};

class RequestDrafter {
 public:
  RequestDrafter(std::shared_ptr<Drafter> drafter, const std::vector<int64_t>& prompt);

  // `tokens` is the output since the last call. The answer, if it is under way, holds them already;
  // it does not move. Call it as a matcher's methods are called.
  std::vector<Draft> Drafts(const std::vector<int64_t>& tokens, AutomatonAnswer* answer, int count,
                            bool as_chain);

 private:
  void Meet(const Grammar& grammar);

  const std::shared_ptr<Drafter> drafter_;
  History history_;
  Cursor cursor_;
  std::optional<uint64_t> grammar_;  // A hash of its table.
  size_t last_sizes_[2] = {};        // Of the last two tokens.
};

}  // namespace grammar_guard
