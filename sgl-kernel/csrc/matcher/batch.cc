#include "matcher/batch.h"

#include "base/check.h"
#include "base/clock.h"

namespace grammar_guard {
namespace {

// Gives each node the mask that plain decoding would give after the path to it.
void MaskTree(Matcher& matcher, DraftTree tree, int64_t node, MaskPool& pool, int32_t* numbers,
              SmallVector<bool, 64>& is_seen) {
  numbers[node] = pool.NumberOf(matcher.NextTokens());
  for (int64_t child = tree.width > 1 ? tree.first_child[node] : -1;
       child >= 0 && child < tree.width && !std::exchange(is_seen[child], true);
       child = tree.next_sibling[child]) {
    if (!pool.Allows(numbers[node], tree.tokens[child])) continue;
    const Matcher::Outcome outcome = matcher.Accept(tree.tokens[child]);
    if (outcome == Matcher::Outcome::kTaken) MaskTree(matcher, tree, child, pool, numbers, is_seen);
    if (outcome != Matcher::Outcome::kRejected) matcher.Rollback(1);
  }
}

Report::Outcome ReportOf(Matcher::Outcome outcome) {
  switch (outcome) {
    case Matcher::Outcome::kTaken:
      return Report::kServed;
    case Matcher::Outcome::kEnded:
      return Report::kEnded;
    case Matcher::Outcome::kEndedAsText:
      return Report::kEndedAsText;
    default:
      return Report::kRejected;
  }
}

}  // namespace

int64_t Matchers::Add(std::shared_ptr<Store> store, std::unique_ptr<Answer> answer) {
  matchers_.try_emplace(next_handle_, std::move(store), std::move(answer));
  return next_handle_++;
}

Matcher& Matchers::operator[](int64_t handle) {
  const auto found = matchers_.find(handle);
  Check(found != matchers_.end(), "no such matcher");
  return found->second;
}

BatchCall::BatchCall(Store& store, Matchers& matchers, double slow_seconds, int64_t step_work)
    : store_(store),
      matchers_(matchers),
      slow_(slow_seconds),
      last_(std::chrono::steady_clock::now()),
      cpu_seconds_(ThreadSeconds()),
      is_bounded_(step_work > 0 && store.keeps_masks),
      step_work_(step_work) {}

template <typename Body>
void BatchCall::Guard(int64_t handle, Body body) {
  Matcher* matcher = nullptr;
  size_t length = 0;
  Report::Outcome outcome;
  try {
    matcher = &matchers_[handle];
    length = matcher->length();
    outcome = body(*matcher);
  } catch (const TooMuchWork&) {
    outcome = Report::kTooMuchWork;
  } catch (const std::exception&) {
    outcome = Report::kInternal;
  }
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_, now);
  if (!matcher) return reports.push_back({handle, outcome, 0, 0, {}});
  WorkAccount& account = matcher->account();
  if (outcome == Report::kServed && elapsed <= slow_ && account.waiting_seconds == 0) return;
  matcher->is_set_aside |= outcome >= Report::kRejected && outcome <= Report::kWaits;
  // Reading the CPU clock is a system call, so only a request that seemed slow pays for one.
  const double cpu_seconds = ThreadSeconds();
  double used = std::min(elapsed.count(), cpu_seconds - std::exchange(cpu_seconds_, cpu_seconds));
  if (outcome == Report::kWaits) {  // It is charged once, as if it had not waited.
    account.waiting_seconds += std::exchange(used, 0) / 2;
  } else {
    used += std::exchange(account.waiting_seconds, 0);
    if (outcome == Report::kServed && (account.WasRebuilding() || store_.has_just_evicted)) return;
  }
  reports.push_back({handle, outcome, static_cast<int32_t>(length),
                     static_cast<int32_t>(std::min(1e6 * used, 2e9)),
                     store_.usage->MainActivity()});
}

void BatchCall::Accept(int64_t handle, int64_t token) {
  Guard(handle, [&](Matcher& matcher) {
    Matcher::Outcome outcome = Matcher::Outcome::kTaken;
    if (matcher.is_set_aside) return Report::kServed;
    matcher.Attempt(WorkAccount::kAnyWork, [&] { outcome = matcher.Accept(token); });
    matcher.account().unpaid += store_.usage->Spent();
    return ReportOf(outcome);
  });
}

void BatchCall::Mask(int64_t handle, DraftTree tree, MaskPool& pool, int32_t* numbers) {
  std::fill_n(numbers, tree.width, kNoMask);
  const int64_t before = store_.work_done;
  int64_t free = 0;
  Guard(handle, [&](Matcher& matcher) {
    if (matcher.is_set_aside) return Report::kServed;
    free = limits::kWorkPerRow * tree.width - std::exchange(matcher.account().unpaid, 0);
    const int64_t share = is_bounded_ && matcher.may_wait
                              ? free + std::max<int64_t>(step_work_, 0) / 2
                              : WorkAccount::kAnyWork;
    SmallVector<bool, 64> is_seen;
    for (int32_t node = 0; node < tree.width; ++node) is_seen.Add(node == 0);
    const auto walk = [&] { MaskTree(matcher, tree, 0, pool, numbers, is_seen); };
    return share >= 0 && matcher.Attempt(share, walk) ? Report::kServed : Report::kWaits;
  });
  step_work_ -= std::max<int64_t>(store_.work_done - before - free, 0);
}

void BatchCall::Prepare(int64_t handle, int64_t work) {
  Guard(handle, [&](Matcher& matcher) {
    WorkAccount& account = matcher.account();
    matcher.is_set_aside = false;
    account.unpaid = 0;
    work = store_.keeps_masks ? std::max(work, account.least_useful_work()) : WorkAccount::kAnyWork;
    const bool is_ready = matcher.Attempt(work, [&] { matcher.NextTokens(); });
    store_.work_done += std::exchange(account.unpaid, 0);
    return is_ready ? Report::kServed : Report::kWaits;
  });
}

}  // namespace grammar_guard
