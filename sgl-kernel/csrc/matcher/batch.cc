#include "matcher/batch.h"

#include <ctime>

#include "base/check.h"

namespace grammar_guard {
namespace {

double ThreadSeconds() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

void MaskTree(Matcher& matcher, DraftTree tree, MaskPool& pool, int32_t* numbers) {
  struct Visit {
    int32_t node;
    Position position;
    size_t length;
  };
  SmallVector<Visit> waiting;
  SmallVector<bool, 64> is_seen;
  for (int32_t node = 0; node < tree.width; ++node) is_seen.Add(node == 0);
  for (waiting.Add({0, matcher.position(), matcher.tokens().size()}); !waiting.empty();) {
    const auto [node, position, length] = waiting.Pop();
    const Mask& mask = matcher.MaskWithEnds(position.state, length);
    numbers[node] = pool.NumberOf(mask);
    for (int64_t child = tree.width > 1 ? tree.first_child[node] : -1;
         child >= 0 && child < tree.width && !std::exchange(is_seen[child], true);
         child = tree.next_sibling[child]) {
      const Position next = matcher.grammar().Advance(position, tree.tokens[child]);
      if (next.state == kDead) continue;
      if (matcher.budget != Matcher::kNoBudget && !mask.Has(tree.tokens[child])) continue;
      waiting.Add({static_cast<int32_t>(child), next, length + 1});
    }
  }
}

}  // namespace

int32_t Matchers::Add(std::shared_ptr<Grammar> grammar) {
  if (free_.empty()) {
    free_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const int32_t handle = free_.back();
  slots_[handle] = std::make_unique<Matcher>(std::move(grammar));
  free_.pop_back();
  return handle;
}

void Matchers::Remove(int64_t handle) {
  (*this)[handle];
  slots_[handle].reset();
  free_.push_back(handle);
}

Matcher& Matchers::operator[](int64_t handle) const {
  Check(static_cast<uint64_t>(handle) < slots_.size() && slots_[handle], "no such matcher");
  return *slots_[handle];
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
void BatchCall::Guard(int32_t handle, int64_t work, Body body) {
  Matcher& matcher = matchers_[handle];
  Report::Outcome outcome = Report::kServed;
  try {
    if (!matcher.Attempt(work, [&] { outcome = body(matcher); })) outcome = Report::kWaits;
  } catch (const TooMuchWork&) {
    outcome = Report::kTooMuchWork;
  } catch (const std::exception&) {
    outcome = Report::kInternal;
  }
  matcher.is_set_aside = outcome != Report::kServed;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_, now);
  if (!matcher.is_set_aside && elapsed <= slow_ && matcher.waiting_seconds == 0) return;
  // Reading the CPU clock is a system call, so only a request that seemed slow pays for one.
  const double cpu_seconds = ThreadSeconds();
  double used = std::min(elapsed.count(), cpu_seconds - std::exchange(cpu_seconds_, cpu_seconds));
  if (outcome == Report::kWaits) {  // It is charged once, as if it had not waited.
    matcher.waiting_seconds += std::exchange(used, 0) / 2;
  } else {
    used += std::exchange(matcher.waiting_seconds, 0);
    if (outcome == Report::kServed && (matcher.WasRebuilding() || store_.has_just_evicted)) return;
  }
  reports.push_back({handle, outcome, static_cast<int32_t>(matcher.tokens().size()),
                     static_cast<int32_t>(std::min(1e6 * used, 2e9)),
                     store_.usage->MainActivity()});
}

void BatchCall::Accept(int32_t handle, int64_t token) {
  if (matchers_[handle].is_set_aside) return;
  Guard(handle, Matcher::kAnyWork, [&](Matcher& matcher) {
    if (!matcher.Accept(token)) return Report::kRejected;
    matcher.unpaid_work += store_.usage->Spent();
    return Report::kServed;
  });
}

void BatchCall::Mask(int32_t handle, DraftTree tree, MaskPool& pool, int32_t* numbers) {
  std::fill_n(numbers, tree.width, kNoMask);
  Matcher& own = matchers_[handle];
  if (own.is_set_aside) return;
  const int64_t free = limits::kWorkPerRow * tree.width - std::exchange(own.unpaid_work, 0);
  const int64_t share = free + std::max<int64_t>(step_work_, 0) / 2;
  const int64_t before = store_.work_done;
  const bool may_wait = is_bounded_ && own.may_wait;
  Guard(handle, may_wait ? std::max<int64_t>(share, 0) : Matcher::kAnyWork, [&](Matcher& matcher) {
    if (may_wait && share < 0) return Report::kWaits;
    MaskTree(matcher, tree, pool, numbers);
    return Report::kServed;
  });
  step_work_ -= std::max<int64_t>(store_.work_done - before - free, 0);
}

void BatchCall::Prepare(int32_t handle, int64_t work) {
  Matcher& own = matchers_[handle];
  own.unpaid_work = 0;
  work = store_.keeps_masks ? std::max(work, own.least_useful_work()) : Matcher::kAnyWork;
  Guard(handle, work, [&](Matcher& matcher) {
    matcher.MaskOf(matcher.state(), matcher.tokens().size());
    return Report::kServed;
  });
}

}  // namespace grammar_guard
