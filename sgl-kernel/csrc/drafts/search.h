// Grows one request's tree of draft tokens, from the likeliest guesses on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drafts/guesser.h"
#include "drafts/speller.h"

namespace grammar_guard {

struct Draft {
  int32_t token;
  int32_t parent;  // 0 is the root, and `n` the draft at index `n - 1`.
  float chance;    // That it is accepted, and so all above it.
};

// The end of a reply so far, or of one that went on with some drafts.
struct SearchStart {
  // The cursor is moved apart from this.
  void Append(std::string_view token_text);
  std::string_view LastTwoTokens() const;

  Cursor cursor;
  std::string before;  // The end of the text.
  size_t last_sizes[2] = {};
};

// The `count` tokens, or fewer, that are likeliest to be accepted. The likeliest come first, and so
// do parents.
std::vector<Draft> SearchDrafts(Guesser& guesser, const Speller& speller, const SearchStart& start,
                                int count, bool as_chain);

}  // namespace grammar_guard
