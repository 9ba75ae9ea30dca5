// Counting the work of a call, and the memory of a store.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "base/limits.h"

namespace grammar_guard {

struct TooMuchWork : std::runtime_error {
  TooMuchWork() : std::runtime_error("the constraint is too costly to match") {}
};

// Shared by everything in one store.
struct Usage {
  void Spend(int64_t steps) {
    if ((work_left -= steps) < 0) throw TooMuchWork();
  }

  int64_t work_left = limits::kWorkPerCall;
  std::atomic<int64_t> bytes = 0;  // Any thread may drop the last reference to a grammar.
};

// One object's part of `Usage::bytes`, which is given back when the object goes.
class Meter {
 public:
  explicit Meter(std::shared_ptr<Usage> usage) : usage_(std::move(usage)) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() { Add(-bytes_); }

  void Add(int64_t bytes) {
    bytes_ += bytes;
    usage_->bytes.fetch_add(bytes, std::memory_order_relaxed);
  }
  int64_t bytes() const { return bytes_; }
  const std::shared_ptr<Usage>& usage() const { return usage_; }

 private:
  std::shared_ptr<Usage> usage_;
  int64_t bytes_ = 0;
};

}  // namespace grammar_guard
