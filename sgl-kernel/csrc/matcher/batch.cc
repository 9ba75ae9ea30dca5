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
    StateId state;
    size_t length;
  };
  SmallVector<Visit> waiting;
  SmallVector<bool, 64> is_seen;
  for (int32_t node = 0; node < tree.width; ++node) is_seen.Add(node == 0);
  for (waiting.Add({0, matcher.state(), matcher.tokens().size()}); !waiting.empty();) {
    const auto [node, state, length] = waiting.Pop();
    const Mask& mask = matcher.MaskWithEnds(state, length);
    numbers[node] = pool.NumberOf(mask);
    for (int64_t child = tree.width > 1 ? tree.first_child[node] : -1;
         child >= 0 && child < tree.width && !std::exchange(is_seen[child], true);
         child = tree.next_sibling[child]) {
      const StateId next = matcher.grammar().Advance(state, tree.tokens[child]);
      if (next == kDead) continue;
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

BatchCall::BatchCall(Store& store, Matchers& matchers, double slow_seconds)
    : store_(store), matchers_(matchers), slow_(slow_seconds) {
  store.BeginCall();
  last_ = std::chrono::steady_clock::now();
  cpu_seconds_ = ThreadSeconds();
}

template <typename Work>
void BatchCall::Guard(int32_t handle, Work work) {
  Matcher& matcher = matchers_[handle];
  if (matcher.has_failed) return;
  Report::Outcome outcome = Report::kSlow;
  try {
    store_.BeginRequest();
    if (!work(matcher)) outcome = Report::kRejected;
  } catch (const TooMuchWork&) {
    outcome = Report::kTooMuchWork;
  } catch (const std::exception&) {
    outcome = Report::kInternal;
  }
  matcher.has_failed = outcome != Report::kSlow;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(last_, now);
  if (!matcher.has_failed && elapsed <= slow_) return;
  // Reading the CPU clock is a system call, so only a request that seemed slow pays for one.
  const double cpu_seconds = ThreadSeconds();
  const double used =
      std::min(elapsed.count(), cpu_seconds - std::exchange(cpu_seconds_, cpu_seconds));
  reports.push_back({handle, outcome, static_cast<int32_t>(matcher.tokens().size()),
                     static_cast<int32_t>(std::min(1e6 * used, 2e9))});
}

void BatchCall::Accept(int32_t handle, int64_t token) {
  Guard(handle, [&](Matcher& matcher) { return matcher.Accept(token); });
}

void BatchCall::Mask(int32_t handle, DraftTree tree, MaskPool& pool, int32_t* numbers) {
  std::fill_n(numbers, tree.width, kNoMask);
  Guard(handle, [&](Matcher& matcher) {
    MaskTree(matcher, tree, pool, numbers);
    return true;
  });
}

}  // namespace grammar_guard
