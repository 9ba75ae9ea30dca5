#pragma once

#include <stdexcept>

namespace grammar_guard {

// For input from outside. The entry points turn the exception into Python's ValueError.
inline void Check(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace grammar_guard
