#pragma once

#include <cstdint>

#include "matcher/store.h"

namespace grammar_guard {

// One request's work. A token may take several *attempts*, each with a part of a step's work.
class WorkAccount {
 public:
  static constexpr int64_t kAnyWork = INT64_MAX;

  // Starts an attempt with at most `work` to spend. Returns what is left of the request's own
  // limit.
  int64_t Begin(Store& store, int64_t work);
  // Returns whether the request may try again.
  bool Fail(Store& store, int64_t own_limit);
  void Succeed(Store& store);
  // At worst the request finds all that it had found again, and a little of what others had.
  void NoteEviction() { rebuilding_work_ = own_work_ + limits::kWorkPerToken; }

  // Whether the last attempt only built again what an eviction had dropped.
  bool WasRebuilding() const { return was_rebuilding_; }
  // The least work with which another attempt is sure to get further.
  int64_t least_useful_work() const { return least_useful_work_; }

  int64_t unpaid = 0;          // Work that could not wait. The request's next mask pays for it.
  double waiting_seconds = 0;  // Of the attempts at the mask that it waits for.

 private:
  int64_t own_work_ = 0;         // In all, less what was spent on rebuilding.
  int64_t rebuilding_work_ = 0;  // What it may still spend, since an eviction, and not be charged.
  int64_t unfinished_work_ = 0;  // Of the attempts that ran out, since the last that did not.
  int64_t least_useful_work_ = 0, bytes_before_ = 0;
  bool was_rebuilding_ = false;
};

}  // namespace grammar_guard
