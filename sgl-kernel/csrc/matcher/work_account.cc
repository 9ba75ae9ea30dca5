#include "matcher/work_account.h"

#include <utility>

namespace grammar_guard {

int64_t WorkAccount::Begin(Store& store, int64_t work) {
  store.BeginRequest();
  // Each attempt goes over some of the last one's work again, so those count for half.
  const int64_t own = limits::kWorkPerToken + rebuilding_work_ - unfinished_work_ / 2;
  store.usage->Allow(std::min(work, own));
  bytes_before_ = store.usage->bytes;
  return own;
}

bool WorkAccount::Fail(Store& store, int64_t own_limit) {
  const int64_t spent = store.usage->Spent();
  store.work_done += std::min(spent, own_limit);
  if (spent > own_limit) return false;
  unfinished_work_ += spent;
  // If it stored little, it ran out in a part that has to be done in one go.
  if (store.usage->bytes - bytes_before_ < 8 * spent) {
    least_useful_work_ = std::max(least_useful_work_, 2 * spent);
  }
  return true;
}

void WorkAccount::Succeed(Store& store) {
  store.work_done += store.usage->Spent();
  const int64_t spent = store.usage->Spent() + std::exchange(unfinished_work_, 0) / 2;
  was_rebuilding_ = spent <= rebuilding_work_ && rebuilding_work_ > 0;
  own_work_ += std::max<int64_t>(spent - rebuilding_work_, 0);
  rebuilding_work_ = std::max<int64_t>(rebuilding_work_ - spent, 0);
  least_useful_work_ = 0;
}

}  // namespace grammar_guard
