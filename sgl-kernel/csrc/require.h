#pragma once

#include <tvm/ffi/error.h>

namespace grammar_guard {

// Raises ValueError in Python.
inline void Require(bool condition, const char* message) {
  // No backtrace: the message must not carry a C++ path.
  if (!condition) throw tvm::ffi::Error("ValueError", message, "");
}

}  // namespace grammar_guard
