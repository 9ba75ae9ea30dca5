// The native objects that Python holds.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/object.h>
#include <tvm/ffi/string.h>

#include <cstring>
#include <optional>

#include "matcher/batch.h"
#include "require.h"

namespace grammar_guard {

struct StoreObject : tvm::ffi::Object {
  std::shared_ptr<Store> store;
  mutable Matchers matchers;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.Store", StoreObject, tvm::ffi::Object);
};

// Short arrays cross as bytes, which costs a fraction of a DLPack exchange.
template <typename T>
std::vector<T> Unpack(const tvm::ffi::Bytes& bytes) {
  Require(bytes.size() % sizeof(T) == 0, "an array has a part of an element");
  std::vector<T> items(bytes.size() / sizeof(T));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

template <typename T>
tvm::ffi::Bytes Pack(const std::vector<T>& items) {
  if (items.empty()) return {};
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

// Runs `body`, and gives Python its errors: ValueError for bad input, or TooMuchWork with the
// number of an activity. That is `usage`'s main one; only loading for closing has none.
template <typename Body>
auto Translated(Body body, const Usage* usage = nullptr) {
  try {
    return body();
  } catch (const TooMuchWork&) {
    const Activity activity = usage ? usage->MainActivity() : Activity::kClosing;
    throw tvm::ffi::Error("GrammarGuardTooMuchWork", std::to_string(int(activity)), "");
  } catch (const std::invalid_argument& error) {
    throw tvm::ffi::Error("ValueError", error.what(), "");
  }
}

// Runs `body(matcher)` as one attempt, within the request's own limit of work.
template <typename Body>
auto WithMatcher(const StoreObject* self, int64_t handle, Body body) {
  const std::lock_guard lock(self->store->mutex);
  const auto attempt = [&] {
    Matcher& matcher = self->matchers[handle];
    decltype(body(matcher)) result{};
    matcher.Attempt(WorkAccount::kAnyWork, [&] { result = body(matcher); });
    return result;
  };
  return Translated(attempt, self->store->usage.get());
}

// Runs `body(matcher)`, which does no matching.
template <typename Body>
auto WithFields(const StoreObject* self, int64_t handle, Body body) {
  const std::lock_guard lock(self->store->mutex);
  return Translated([&] { return body(self->matchers[handle]); });
}

}  // namespace grammar_guard
