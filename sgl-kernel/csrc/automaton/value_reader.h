#pragma once

#include <string>

#include "automaton/json_value.h"

namespace grammar_guard {

struct Lexeme;

// Follows one JSON scalar that has to differ from those used before. It is a plain value, so a
// walk can copy it at each byte where a state would cost far more.
struct ValueReader {
  enum Phase : int32_t { kStart, kString, kBare };  // A bare value is a number or a word.

  // False if the byte is illegal, or ends a string that has been used.
  bool Advance(int byte);
  bool IsWholeAndNew() const;
  // Whether it can still become a value that has not been used.
  bool CanBeNew() const;
  ByteSet NextBytes() const;
  // In a string: the bytes with which it may still turn out to be a used one.
  ByteSet RivalBytes() const;

  Lexeme* lexeme;
  const JsonValues* values;
  int32_t used;
  Phase phase;
  int32_t state;        // Of the lexeme.
  int32_t rivals;       // In a string: what is left of the used values that begin as it does.
  std::string pending;  // A bare value so far; or in a string with rivals, the escape under way.
};

}  // namespace grammar_guard
