// Turns text into the tokens that a model would most likely write for it.
//
// Tokenizers cut text into pieces (a word, a run of punctuation, a few digits), and then join each
// piece's bytes pair by pair, in the order of the token ids. This does the same from the vocabulary
// alone, with the cuts that most tokenizers share. A wrong spelling costs only a draft.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/small_vector.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class Speller {
 public:
  using Spelling = SmallVector<int32_t, 32>;

  explicit Speller(const Tokens& tokens) : tokens_(tokens) {}

  const Tokens& tokens() const { return tokens_; }
  // The length of the first piece of `text`. If that is all of it, more text could lengthen it.
  size_t FirstPiece(std::string_view text) const;
  // Appends the tokens of one piece. A byte that no token spells gives -1.
  void Spell(std::string_view piece, Spelling& out) const;
  // Whether a token ends after `length` bytes in the spelling of `text`.
  bool BreaksAt(std::string_view text, size_t length) const;
  // The text token that is a marker and whose bytes begin the text, or -1.
  int32_t AddedMarkerAt(std::string_view text) const;

 private:
  int32_t Find(std::string_view bytes) const;

  const Tokens& tokens_;
};

}  // namespace grammar_guard
