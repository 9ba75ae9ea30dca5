#pragma once

#include <memory>
#include <vector>

#include "automaton/lexeme.h"
#include "base/polite_mutex.h"
#include "masks/lexeme_masks.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class Grammar;

// What all grammars share: the vocabulary, the lexemes, the masks and a budget of memory.
//
// Eviction keeps the states that requests are in. Whatever else they need is built again, so it
// changes speed and no result.
// Only loading a grammar and dropping one may be done without holding `mutex`.
class Store {
 public:
  Store(Tokens tokens, int64_t budget_bytes, bool keeps_masks);

  // Starts the work for one request: state numbers and masks from before are no longer in use.
  void BeginRequest();

  // Evicts all that can be.
  void Clear();
  // A grammar that has begun to hold states.
  void Track(std::weak_ptr<Grammar> grammar);
  // Keeps a mask until the next `BeginRequest`.
  const Mask& Borrow(MaskPtr mask) { return *borrowed_.emplace_back(std::move(mask)); }
  // The mask with some tokens added, and then some removed. It is borrowed.
  const Mask& Edited(const Mask& mask, const std::vector<int32_t>& added,
                     const std::vector<int32_t>& removed = {});
  // Whether masks that may never be needed are worth storing.
  bool HasRoomToSpare() const { return keeps_masks && usage->bytes < budget_bytes_ / 2; }
  uint64_t clock() const { return lexeme_masks.clock; }

  PoliteMutex mutex;
  const Tokens tokens;
  const bool keeps_masks;
  const std::shared_ptr<Usage> usage = std::make_shared<Usage>();
  Lexemes lexemes{tokens.longest(), usage};
  KnownMasks known{usage, keeps_masks};
  LexemeMasks lexeme_masks{tokens, known};
  const MaskPtr nothing, everything;
  MaskRecipe scratch;
  bool has_just_evicted = false;  // In the last `BeginRequest`, whose time is no request's.
  int64_t work_done = 0;          // By all matchers, ever.

 private:
  using Grammars = std::vector<std::shared_ptr<Grammar>>;

  void Evict();
  Grammars BeginEviction();
  void EndEviction(const Grammars& grammars);

  const int64_t budget_bytes_;
  int64_t evict_above_;
  std::vector<std::weak_ptr<Grammar>> grammars_;
  std::vector<MaskPtr> borrowed_;
};

}  // namespace grammar_guard
