// The entry points behind grammar_guard_kernel/matcher.py.
#include <tvm/ffi/function.h>

#include "arrays.h"
#include "matcher/objects.h"

namespace grammar_guard {
namespace {

namespace ffi = tvm::ffi;

struct GrammarObject : ffi::Object {
  std::shared_ptr<Grammar> grammar;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.Grammar", GrammarObject, ffi::Object);
};

struct PoolObject : ffi::Object {
  std::shared_ptr<Store> store;
  ffi::Tensor rows;  // Keeps alive what the pool writes to.
  mutable std::optional<MaskPool> pool;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.MaskPool", PoolObject, ffi::Object);
};

Matrix<uint32_t> RowsOf(const Store& store, ffi::TensorView tensor) {
  const Matrix<uint32_t> rows(tensor);
  Require(rows.width == store.tokens.words(), "the mask is not as wide as the vocabulary");
  return rows;
}

ffi::ObjectRef StoreNew(ffi::Bytes bytes, ffi::Bytes lengths, ffi::Bytes kinds, int64_t budget,
                        bool keeps_masks) {
  auto object = ffi::make_object<StoreObject>();
  object->store = Translated([&] {
    Tokens tokens(std::string(bytes), Unpack<int32_t>(lengths), Unpack<TokenKind>(kinds));
    return std::make_shared<Store>(std::move(tokens), budget, keeps_masks);
  });
  return ffi::ObjectRef(std::move(object));
}

void StoreClear(const StoreObject* self) {
  const std::lock_guard lock(self->store->mutex);
  self->store->Clear();
}

int64_t StoreBytes(const StoreObject* self) { return self->store->usage->bytes; }

int64_t StoreWork(const StoreObject* self) { return self->store->work_done; }

ffi::ObjectRef GrammarLoad(const StoreObject* self, ffi::Bytes table, ffi::Bytes spelled,
                           bool closes) {
  auto object = ffi::make_object<GrammarObject>();
  object->grammar = Translated([&] {
    return std::make_shared<Grammar>(self->store, std::string_view(table.data(), table.size()),
                                     Unpack<int32_t>(spelled), closes);
  });
  return ffi::ObjectRef(std::move(object));
}

int64_t GrammarBytes(const GrammarObject* self) { return self->grammar->table().SizeInBytes(); }

int64_t MatcherOpen(const StoreObject* self, const GrammarObject* grammar) {
  Require(&grammar->grammar->store() == self->store.get(), "the grammar is another store's");
  const std::lock_guard lock(self->store->mutex);
  return self->matchers.Add(grammar->grammar);
}

void MatcherClose(const StoreObject* self, int64_t handle) {
  WithFields(self, handle, [&](Matcher&) { self->matchers.Remove(handle); });
}

bool MatcherFill(const StoreObject* self, int64_t handle, ffi::TensorView mask, int64_t row) {
  const Matrix<uint32_t> rows = RowsOf(*self->store, mask);
  Require(row >= 0 && row < rows.height, "the row is outside the mask");
  return WithMatcher(self, handle, [&](Matcher& matcher) {
    const Mask& allowed = matcher.MaskOf(matcher.state(), matcher.tokens().size());
    std::fill_n(rows[row], rows.width, 0);
    allowed.AddTo(rows[row]);
    return matcher.IsComplete();
  });
}

bool MatcherAccept(const StoreObject* self, int64_t handle, int64_t token) {
  return WithMatcher(self, handle, [&](Matcher& matcher) { return matcher.Accept(token); });
}

void MatcherRollback(const StoreObject* self, int64_t handle, int64_t count) {
  WithFields(self, handle, [&](Matcher& matcher) { matcher.Rollback(count); });
}

bool MatcherIsComplete(const StoreObject* self, int64_t handle) {
  return WithMatcher(self, handle, [](Matcher& matcher) { return matcher.IsComplete(); });
}

int64_t MatcherLength(const StoreObject* self, int64_t handle) {
  return WithFields(self, handle, [](Matcher& matcher) { return matcher.tokens().size(); });
}

void MatcherJoin(const StoreObject* self, int64_t handle, ffi::Bytes ids, int64_t earliest,
                 bool may_wait) {
  WithFields(self, handle, [&](Matcher& matcher) {
    const std::vector<int32_t> ends = Unpack<int32_t>(ids);
    for (const int32_t id : ends) Require(id >= 0 && id < self->store->tokens.size(), "bad end id");
    matcher.end_ids = ends;
    matcher.may_wait = may_wait;
    matcher.earliest_end = matcher.tokens().size() + std::clamp<int64_t>(earliest, 0, kFar);
  });
}

void MatcherSetBudget(const StoreObject* self, int64_t handle, int64_t tokens) {
  WithFields(self, handle, [&](Matcher& matcher) {
    matcher.budget = matcher.tokens().size() + std::clamp<int64_t>(tokens, 0, kNever);
  });
}

int64_t MatcherNeed(const StoreObject* self, int64_t handle) {
  return WithMatcher(self, handle, [](Matcher& matcher) {
    Require(matcher.grammar().closes(), "the grammar was not loaded for closing in budget");
    return matcher.IsComplete() ? 0 : matcher.grammar().Need(matcher.state());
  });
}

bool MatcherWasNarrowed(const StoreObject* self, int64_t handle, int64_t count) {
  return WithMatcher(self, handle, [&](Matcher& matcher) { return matcher.WasNarrowed(count); });
}

ffi::Bytes BatchAccept(const StoreObject* self, ffi::Bytes pairs, double slow_seconds) {
  const std::vector<int64_t> words = Unpack<int64_t>(pairs);
  const std::lock_guard lock(self->store->mutex);
  BatchCall call(*self->store, self->matchers, slow_seconds);
  Translated([&] {
    for (size_t i = 0; i + 1 < words.size(); i += 2) call.Accept(words[i], words[i + 1]);
  });
  return Pack(call.reports);
}

ffi::Bytes BatchPrepare(const StoreObject* self, int64_t handle, int64_t work,
                        double slow_seconds) {
  const std::lock_guard lock(self->store->mutex);
  BatchCall call(*self->store, self->matchers, slow_seconds);
  Translated([&] { call.Prepare(handle, work); });
  return Pack(call.reports);
}

ffi::ObjectRef PoolNew(const StoreObject* self, ffi::Tensor tensor) {
  const Matrix<uint32_t> rows = RowsOf(*self->store, tensor);
  Require(rows.height > 0 && tensor.IsContiguous(), "a pool must be contiguous, and have a row");
  std::fill_n(rows.data, rows.height * rows.width, 0);
  auto object = ffi::make_object<PoolObject>();
  object->store = self->store;
  object->rows = tensor;
  object->pool.emplace(rows.data, rows.height, rows.width);
  return ffi::ObjectRef(std::move(object));
}

// `trees` is empty for a width of 1. Otherwise it is three matrices of int64, one after another.
ffi::Bytes BatchMask(const StoreObject* self, const PoolObject* pool, ffi::Bytes packed_handles,
                     ffi::Bytes trees, int64_t width, ffi::TensorView out, double slow_seconds,
                     int64_t step_work) {
  const std::vector<int32_t> handles = Unpack<int32_t>(packed_handles);
  const std::vector<int64_t> links = Unpack<int64_t>(trees);
  const Vector<int32_t> numbers(out);
  Require(pool->store == self->store, "the pool is another store's");
  Require(width >= 1 && width <= kFar, "bad width");
  const size_t count = handles.size() * width;
  Require(numbers.stride == 1 && count <= static_cast<size_t>(numbers.size), "too few numbers");
  Require(links.size() == (width > 1 ? 3 * count : 0), "the trees do not fit the batch");
  const std::lock_guard lock(self->store->mutex);
  pool->pool->BeginStep();
  BatchCall call(*self->store, self->matchers, slow_seconds * width, step_work);
  Translated([&] {
    for (size_t i = 0; i < handles.size(); ++i) {
      DraftTree tree{nullptr, nullptr, nullptr, static_cast<int32_t>(width)};
      if (width > 1) {
        tree.tokens = &links[i * width];
        tree.first_child = tree.tokens + count;
        tree.next_sibling = tree.first_child + count;
      }
      if (handles[i] < 0) {
        std::fill_n(&numbers[i * width], width, kNoMask);
      } else {
        call.Mask(handles[i], tree, *pool->pool, &numbers[i * width]);
      }
    }
  });
  return Pack(call.reports);
}

int64_t PoolAdd(const PoolObject* self, ffi::TensorView mask, int64_t row) {
  Store& store = *self->store;
  const Matrix<uint32_t> rows = RowsOf(store, mask);
  Require(row >= 0 && row < rows.height, "the row is outside the mask");
  const std::lock_guard lock(store.mutex);
  store.scratch.Clear();
  store.scratch.bits.assign(rows[row], rows[row] + rows.width);
  return Translated([&] { return self->pool->NumberOf(*store.known.Find(store.scratch)); });
}

ffi::Bytes PoolTakeChanged(const PoolObject* self) {
  const std::lock_guard lock(self->store->mutex);
  return Pack(self->pool->TakeChanged());
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_new, StoreNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_clear, StoreClear)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_bytes, StoreBytes)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_work, StoreWork)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(grammar_load, GrammarLoad)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(grammar_bytes, GrammarBytes)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_open, MatcherOpen)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_close, MatcherClose)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_fill, MatcherFill)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_accept, MatcherAccept)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_rollback, MatcherRollback)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_is_complete, MatcherIsComplete)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_length, MatcherLength)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_join, MatcherJoin)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_set_budget, MatcherSetBudget)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_need, MatcherNeed)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_was_narrowed, MatcherWasNarrowed)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_accept, BatchAccept)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_prepare, BatchPrepare)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_mask, BatchMask)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(pool_new, PoolNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(pool_add, PoolAdd)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(pool_take_changed, PoolTakeChanged)

}  // namespace grammar_guard
