#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "automaton/lexeme.h"
#include "masks/lexeme_masks.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class Grammar;

// What all grammars share: the vocabulary, the lexemes, the masks and a budget of memory.
//
// Whatever is evicted is built again when it is needed, so eviction changes speed and no result.
// Only loading a grammar and dropping one may be done without holding `mutex`.
class Store {
 public:
  Store(Tokens tokens, int64_t budget_bytes, bool keeps_masks);

  // Starts a call from outside: states and masks from before it are no longer in use.
  void BeginCall();
  // Starts the work for one request in that call.
  void BeginRequest() { usage->work_left = limits::kWorkPerCall; }

  // Drops all states, lexemes and masks.
  void Clear();
  // A grammar that has begun to hold states.
  void Track(std::weak_ptr<Grammar> grammar);
  // Keeps a mask until the next call.
  const Mask& Borrow(MaskPtr mask) { return *borrowed_.emplace_back(std::move(mask)); }
  uint64_t clock() const { return lexeme_masks.clock; }

  std::mutex mutex;
  const Tokens tokens;
  const bool keeps_masks;
  const std::shared_ptr<Usage> usage = std::make_shared<Usage>();
  Lexemes lexemes{usage};
  KnownMasks known{usage, keeps_masks};
  LexemeMasks lexeme_masks{tokens, known};
  MaskRecipe scratch;

 private:
  void Evict();

  const int64_t budget_bytes_;
  int64_t evict_above_;
  std::vector<std::weak_ptr<Grammar>> grammars_;
  std::vector<MaskPtr> borrowed_;
};

}  // namespace grammar_guard
