// The entry points behind grammar_guard_kernel/drafts.py. Each serves a whole batch.
#include <tvm/ffi/cast.h>
#include <tvm/ffi/function.h>

#include <unordered_map>

#include "arrays.h"
#include "drafts/drafter.h"
#include "matcher/objects.h"

namespace grammar_guard {
namespace {

namespace ffi = tvm::ffi;

struct DrafterObject : ffi::Object {
  ffi::ObjectRef store;
  std::shared_ptr<Drafter> drafter;
  // Those of the last batch, by key. One that has failed is null.
  mutable std::unordered_map<int64_t, std::unique_ptr<RequestDrafter>> requests;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.Drafter", DrafterObject, ffi::Object);
};

struct RequestNews {
  int64_t key, handle;
  std::vector<int64_t> prompt, tokens;
};

// For each request: its key, its matcher's handle or -1, the lengths of the next two, its prompt if
// the key is new, and its output since the last call.
std::vector<RequestNews> ReadNews(const ffi::Bytes& packed) {
  const std::vector<int64_t> words = Unpack<int64_t>(packed);
  std::vector<RequestNews> batch;
  auto next = words.begin();
  const auto take = [&](int64_t count) {
    Require(count >= 0 && count <= words.end() - next, "a batch's description is cut short");
    next += count;
    return std::vector<int64_t>(next - count, next);
  };
  while (next != words.end()) {
    const std::vector<int64_t> head = take(4);
    batch.push_back({head[0], head[1], take(head[2]), take(head[3])});
  }
  return batch;
}

// Runs `body(row, drafter, answer)` for each request. Returns how many have failed just now.
template <typename Body>
int64_t ForEachRequest(const DrafterObject* self, const ffi::Bytes& packed, int64_t rows,
                       Body body) {
  const std::vector<RequestNews> batch = ReadNews(packed);
  Require(static_cast<int64_t>(batch.size()) == rows, "there has to be a row for each request");
  const StoreObject* store = self->store.as<StoreObject>();
  Usage& usage = *store->store->usage;
  const std::lock_guard lock(store->store->mutex);
  auto before = std::exchange(self->requests, {});
  int64_t failures = 0, work_left = limits::kDraftWorkPerStep;
  for (int64_t row = 0; row < rows; ++row) {
    const RequestNews& news = batch[row];
    const auto known = before.find(news.key);
    std::unique_ptr<RequestDrafter>& drafter = self->requests[news.key] =
        known == before.end() ? std::make_unique<RequestDrafter>(self->drafter, news.prompt)
                              : std::move(known->second);
    if (!drafter) continue;
    const auto serve = [&](AutomatonAnswer* answer) {
      drafter->Read(news.tokens, answer);
      usage.Allow(std::clamp(work_left, limits::kWorkPerRow, limits::kWorkPerDraftTree));
      body(row, *drafter, answer);
      work_left -= usage.Spent();
    };
    try {
      if (news.handle < 0) {
        serve(nullptr);
      } else {
        Matcher& matcher = store->matchers[news.handle];
        matcher.Attempt(WorkAccount::kAnyWork, [&] { serve(matcher.AnsweringAutomaton()); });
      }
    } catch (const std::exception&) {
      drafter.reset();
      ++failures;
    }
  }
  return failures;
}

ffi::ObjectRef DrafterNew(const StoreObject* store) {
  auto object = ffi::make_object<DrafterObject>();
  object->store = ffi::GetRef<ffi::ObjectRef>(store);
  object->drafter = std::make_shared<Drafter>(store->store);
  return ffi::ObjectRef(std::move(object));
}

template <typename T, typename... Others>
void RequireOneShape(const Matrix<T>& first, const Others&... others) {
  Require(
      first.width > 0 && ((others.height == first.height && others.width == first.width) && ...),
      "the trees' arrays differ in shape");
}

int64_t DrafterGrow(const DrafterObject* self, ffi::Bytes news, ffi::TensorView token_view,
                    ffi::TensorView parent_view, ffi::TensorView chance_view, bool as_chain) {
  const Matrix<int64_t> tokens(token_view), parents(parent_view);
  const Matrix<float> chances(chance_view);
  RequireOneShape(tokens, parents, chances);
  const auto grow = [&](int64_t row, RequestDrafter& drafter, AutomatonAnswer* answer) {
    int node = 0;
    for (const Draft& draft : drafter.Drafts(answer, tokens.width - 1, as_chain)) {
      tokens[row][++node] = draft.token;
      parents[row][node] = draft.parent;
      chances[row][node] = draft.chance;
    }
  };
  return ForEachRequest(self, news, tokens.height, grow);
}

int64_t DrafterCorrect(const DrafterObject* self, ffi::Bytes news, ffi::TensorView token_view,
                       ffi::TensorView child_view, ffi::TensorView sibling_view,
                       ffi::TensorView review_view) {
  const Matrix<int64_t> tokens(token_view), children(child_view), siblings(sibling_view),
      reviews(review_view);
  RequireOneShape(tokens, children, siblings, reviews);
  const auto correct = [&](int64_t row, RequestDrafter& drafter, AutomatonAnswer* answer) {
    const int32_t width = tokens.width;
    drafter.Correct(answer, {tokens[row], children[row], siblings[row], reviews[row], width});
  };
  return ForEachRequest(self, news, tokens.height, correct);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_new, DrafterNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_grow, DrafterGrow)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_correct, DrafterCorrect)

}  // namespace grammar_guard
