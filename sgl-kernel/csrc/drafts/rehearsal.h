// Builds a new grammar's likeliest masks on the thread that loaded it, so that steps find them
// made.
#pragma once

#include <memory>

#include "matcher/grammar.h"

namespace grammar_guard {

// Writes one plausible reply, and computes the mask before each of its tokens. It takes the store's
// lock for one token at a time, and only while no step wants it. It changes no result.
void Rehearse(const std::shared_ptr<Grammar>& grammar);

}  // namespace grammar_guard
