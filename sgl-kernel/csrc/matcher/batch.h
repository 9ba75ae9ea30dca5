// The two calls of a step: one masks a batch, and one accepts its tokens.
//
// They run on the calling thread. A request takes a few microseconds, which is less than waking
// another thread does, and all requests share the store.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "masks/pool.h"
#include "matcher/matcher.h"

namespace grammar_guard {

// The matchers of one store, by handle.
class Matchers {
 public:
  int32_t Add(std::shared_ptr<Grammar> grammar);
  void Remove(int64_t handle);
  Matcher& operator[](int64_t handle) const;

 private:
  std::vector<std::unique_ptr<Matcher>> slots_;
  std::vector<int32_t> free_;
};

// What a batch call tells of a request that failed or was slow. The others get no report.
struct Report {
  enum Outcome : int32_t { kSlow, kRejected, kTooMuchWork, kInternal };
  int32_t handle;
  Outcome outcome;
  int32_t length;  // The tokens that its matcher holds.
  int32_t microseconds;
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
  BatchCall(Store& store, Matchers& matchers, double slow_seconds);

  void Accept(int32_t handle, int64_t token);
  // Writes a mask's number for each node. One that no legal path reaches gets kNoMask.
  void Mask(int32_t handle, DraftTree tree, MaskPool& pool, int32_t* numbers);

  std::vector<Report> reports;

 private:
  // The one guard of this path: whatever `work` throws becomes that request's report.
  template <typename Work>
  void Guard(int32_t handle, Work work);

  Store& store_;
  Matchers& matchers_;
  const std::chrono::duration<double> slow_;
  std::chrono::steady_clock::time_point last_;
  double cpu_seconds_;
};

}  // namespace grammar_guard
