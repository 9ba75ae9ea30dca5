#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace grammar_guard {

// A mutex that background work can take again and again without starving a thread that waits.
class PoliteMutex {
 public:
  void lock() {
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  void unlock() { mutex_.unlock(); }

  std::unique_lock<PoliteMutex> LockWhenIdle() {
    while (waiting_ > 0 || !mutex_.try_lock()) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return {*this, std::adopt_lock};
  }

 private:
  std::mutex mutex_;
  std::atomic<int> waiting_ = 0;
};

}  // namespace grammar_guard
