// Counting the work of a call, and the memory of a store.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "base/limits.h"

namespace grammar_guard {

struct TooMuchWork : std::runtime_error {
  TooMuchWork() : std::runtime_error("the constraint is too costly to match") {}
};

// What work is spent on, so that an error can name its cause. matcher.py repeats these.
enum class Activity : int32_t {
  kNewStates,
  kMergingParses,
  kIntersecting,
  kUniqueValues,
  kClosing
};
constexpr int kActivities = 5;

// Shared by everything in one store.
struct Usage {
  static constexpr int64_t kHopeless = int64_t{1} << 50;

  void Spend(int64_t steps) {
    if ((work_left -= steps) < 0) throw TooMuchWork();
  }
  // For what no amount of work would finish.
  [[noreturn]] void Overspend() {
    work_left = -kHopeless;
    throw TooMuchWork();
  }
  // Starts a count of work, which may take this many steps.
  void Allow(int64_t steps) {
    allowed_ = work_left = steps;
    by_activity_ = {};
  }
  int64_t Spent() const { return allowed_ - work_left; }
  Activity MainActivity() const {
    std::array<int64_t, kActivities> spent = by_activity_;
    spent[0] = Spent() - std::accumulate(spent.begin(), spent.end(), int64_t{0});
    return Activity(std::max_element(spent.begin(), spent.end()) - spent.begin());
  }

  // While it lives, work counts as its activity, unless it is inside another.
  class Doing {
   public:
    Doing(Usage& usage, Activity activity)
        : usage_(usage), activity_(activity), before_(usage.work_left) {
      ++usage_.nesting_;
    }
    Doing(const Doing&) = delete;
    ~Doing() {
      if (--usage_.nesting_ == 0) usage_.by_activity_[int(activity_)] += before_ - usage_.work_left;
    }

   private:
    Usage& usage_;
    const Activity activity_;
    const int64_t before_;
  };

  int64_t work_left = limits::kWorkPerToken;
  std::atomic<int64_t> bytes = 0;  // Any thread may drop the last reference to a grammar.

 private:
  int64_t allowed_ = work_left;
  std::array<int64_t, kActivities> by_activity_{};
  int nesting_ = 0;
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
