// The values that closing would write where a set needs one that has not been used.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "automaton/lexeme.h"

namespace grammar_guard {

// Of the bytes, the one that closing writes where several are as good; 256 if there is none.
int PreferredByte(const ByteSet& bytes);

// The shortest text that finishes the reader's value as a new one.
std::optional<std::string> NewEnding(const ValueReader& reader);

// The first values that `NewEnding` gives one after another from a value's start. It may find
// fewer.
std::vector<std::string> FirstNewValues(const ValueReader& start, size_t count);

}  // namespace grammar_guard
