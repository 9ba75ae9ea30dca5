// Drafts for `--speculative-algorithm GRAMMAR`, and corrections of a draft head's.
//
// `Guesser` proposes bytes that the grammar allows, `Speller` turns them into tokens, and
// `SearchDrafts` keeps the likeliest of those as a tree. A draft is only ever a guess, which the
// model then verifies, so nothing here can change a reply.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "drafts/calibration.h"
#include "drafts/correction.h"
#include "drafts/search.h"
#include "matcher/automaton_answer.h"

namespace grammar_guard {

// What all requests share.
struct Drafter {
  explicit Drafter(std::shared_ptr<Store> own) : store(std::move(own)), speller(store->tokens) {}

  const std::shared_ptr<Store> store;
  const Speller speller;
  Habits habits;
  Calibration with_grammar, without_grammar;
};

// Call its methods as a matcher's are called. `answer` is null unless the automaton decides the
// next token, and it does not move. The last two search within the store's allowance of work.
class RequestDrafter {
 public:
  RequestDrafter(std::shared_ptr<Drafter> drafter, const std::vector<int64_t>& prompt);

  // `tokens` is the output since the last call, which the answer holds already.
  void Read(const std::vector<int64_t>& tokens, AutomatonAnswer* answer);
  std::vector<Draft> Drafts(AutomatonAnswer* answer, int count, bool as_chain);
  void Correct(AutomatonAnswer* answer, HeadTree tree);

 private:
  // An earlier tree, which the output is compared with until it leaves it. The tree need not have
  // been verified, so the chances stay calibrated while steps are narrow.
  struct Trial {
    std::vector<Draft> edges;  // The drafts, each with its chance given that its parent is right.
    Calibration* calibration;
    int32_t node = 0;
  };

  Guesser GuesserFor(AutomatonAnswer* answer);
  void Judge(int64_t token);

  const std::shared_ptr<Drafter> drafter_;
  History history_;
  SearchStart end_;
  std::optional<uint64_t> grammar_;  // A hash of its table.
  std::optional<Trial> trial_;
};

}  // namespace grammar_guard
