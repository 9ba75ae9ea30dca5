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
};

struct SearchStart {
  Cursor cursor;
  std::string_view before;       // The end of the text so far.
  std::string_view last_tokens;  // Their bytes.
};

// The `count` tokens, or fewer, that are likeliest to be accepted. Parents come first.
std::vector<Draft> SearchDrafts(Guesser& guesser, const Speller& speller, const SearchStart& start,
                                int count, bool as_chain);

}  // namespace grammar_guard
