// The two calls of a step: one masks a batch, and one accepts its tokens.
//
// They run on the calling thread. A request takes a few microseconds, which is less than waking
// another thread does, and all requests share the store.
//
// A step's masks have a bound on their work. Each row has a little to itself, and may take half of
// what is left of the step's. A request that needs more is reported as waiting. `Prepare` then goes
// on with its mask in later steps, while it is out of the batch.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "masks/pool.h"
#include "matcher/matcher.h"

namespace grammar_guard {

// The matchers of one store, by handle. A handle is not given out again, so a stale one is an
// error.
class Matchers {
 public:
  int64_t Add(std::shared_ptr<Store> store, std::unique_ptr<Answer> answer);
  void Remove(int64_t handle) { matchers_.erase(handle); }
  Matcher& operator[](int64_t handle);

 private:
  std::unordered_map<int64_t, Matcher> matchers_;
  int64_t next_handle_ = 0;
};

// What a batch call tells of a request that ended, failed, waits or was slow. The others get no
// report.
struct Report {
  // kServed is reported only if it was slow.
  enum Outcome : int32_t {
    kServed,
    kRejected,
    kTooMuchWork,
    kInternal,
    kWaits,
    kEnded,
    kEndedAsText
  };
  int64_t handle;
  Outcome outcome;
  int32_t length;  // The tokens that its matcher holds.
  int32_t microseconds;
  Activity activity;
};

// Node 0 stands for the last committed token. A link that is out of range or closes a loop leads
// nowhere. With a width of 1 the arrays are not read.
struct DraftTree {
  const int64_t *tokens, *first_child, *next_sibling;
  int32_t width;
};

constexpr int32_t kNoMask = -1;

class BatchCall {
 public:
  // A request that takes more CPU time than `slow_seconds` is reported.
  // With a `step_work` of 0, none waits.
  BatchCall(Store& store, Matchers& matchers, double slow_seconds, int64_t step_work = 0);

  void Accept(int64_t handle, int64_t token);
  // Writes a mask's number for each node. One that no legal path reaches gets kNoMask.
  void Mask(int64_t handle, DraftTree tree, MaskPool& pool, int32_t* numbers);
  // Goes on with a request's next mask, for about this much work. It is reported if it still waits.
  void Prepare(int64_t handle, int64_t work);

  std::vector<Report> reports;

 private:
  // The one guard of this path: whatever `body` throws becomes that request's report.
  template <typename Body>
  void Guard(int64_t handle, Body body);

  Store& store_;
  Matchers& matchers_;
  const std::chrono::duration<double> slow_;
  std::chrono::steady_clock::time_point last_;
  double cpu_seconds_;
  const bool is_bounded_;
  int64_t step_work_;
};

}  // namespace grammar_guard
