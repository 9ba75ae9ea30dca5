#pragma once

#include <ctime>

namespace grammar_guard {

// The CPU time of this thread. Reading it is a system call.
inline double ThreadSeconds() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

}  // namespace grammar_guard
