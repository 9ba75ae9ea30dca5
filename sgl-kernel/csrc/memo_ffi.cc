// The entry points behind grammar_guard_kernel/memo.py.
#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>

#include <cstring>

#include "arrays.h"
#include "batch.h"
#include "memo.h"
#include "tree_walk.h"

namespace grammar_guard {
namespace {

namespace ffi = tvm::ffi;

struct StoreObject : ffi::Object {
  std::shared_ptr<MaskStore> store;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.MaskStore", StoreObject, ffi::Object);
};

struct MemoObject : ffi::Object {
  std::shared_ptr<GrammarMemo> memo;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.GrammarMemo", MemoObject, ffi::Object);
};

struct WalkObject : ffi::Object {
  std::shared_ptr<GrammarMemo> memo;  // These two keep alive what the walk points to.
  ffi::Tensor mask;
  std::optional<TreeWalk> walk;
  static constexpr bool _type_mutable = true;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.TreeWalk", WalkObject, ffi::Object);
};

// Short arrays cross as bytes, which costs a fraction of a DLPack exchange.
template <typename T>
std::vector<T> Unpack(const ffi::Bytes& bytes) {
  Require(bytes.size() % sizeof(T) == 0, "an array has a part of an element");
  std::vector<T> items(bytes.size() / sizeof(T));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

auto Lock(const GrammarMemo& memo) { return std::lock_guard(memo.store().mutex); }

Matrix<uint32_t> RowsOf(const MaskStore& store, ffi::TensorView mask) {
  const Matrix<uint32_t> rows(mask);
  Require(rows.width == store.tokens.words(), "the mask is not as wide as the vocabulary");
  return rows;
}

Matrix<uint32_t> RowsFrom(const GrammarMemo& memo, ffi::TensorView mask, int64_t first) {
  const Matrix<uint32_t> rows = RowsOf(memo.store(), mask);
  Require(first >= 0 && first < rows.height, "the row is outside the mask");
  return rows.From(first);
}

ffi::ObjectRef NewStore(ffi::Bytes bytes, ffi::Bytes lengths, ffi::Bytes is_text, int64_t budget) {
  auto object = ffi::make_object<StoreObject>();
  Tokens tokens(std::string(bytes), Unpack<int32_t>(lengths), Unpack<uint8_t>(is_text));
  object->store = std::make_shared<MaskStore>(std::move(tokens), budget);
  return ffi::ObjectRef(std::move(object));
}

ffi::Shape StoreCounts(const StoreObject* self) {
  const std::lock_guard lock(self->store->mutex);
  return {self->store->hits, self->store->walks, self->store->misses, self->store->bytes()};
}

// Returns the counts of rows and of missed requests, then those requests, then the complete rows.
ffi::Bytes StoreFillBatch(const StoreObject* self, ffi::Bytes cursors, ffi::Bytes tokens,
                          ffi::Bytes first_child, ffi::Bytes next_sibling, int64_t width,
                          ffi::TensorView mask, ffi::TensorView targets) {
  const std::lock_guard lock(self->store->mutex);
  Tree trees{Unpack<int64_t>(tokens), Unpack<int64_t>(first_child), Unpack<int64_t>(next_sibling)};
  const Filled filled = FillBatch(*self->store, Unpack<Cursor>(cursors), trees, width,
                                  RowsOf(*self->store, mask), Vector<int32_t>(targets));
  std::vector<int64_t> out{filled.rows, static_cast<int64_t>(filled.missed.size())};
  out.insert(out.end(), filled.missed.begin(), filled.missed.end());
  out.insert(out.end(), filled.complete.begin(), filled.complete.end());
  return {reinterpret_cast<const char*>(out.data()), out.size() * sizeof(int64_t)};
}

ffi::ObjectRef NewMemo(const StoreObject* store, ffi::Bytes table, bool walks) {
  auto object = ffi::make_object<MemoObject>();
  object->memo =
      std::make_shared<GrammarMemo>(store->store, Grammar(Unpack<int32_t>(table)), walks);
  return ffi::ObjectRef(std::move(object));
}

int64_t GrammarBytes(const MemoObject* self) { return self->memo->grammar().bytes(); }

int64_t Number(const MemoObject* self) { return self->memo->number(); }

Position Start(const MemoObject* self) {
  const auto lock = Lock(*self->memo);
  return self->memo->Start();
}

Position Advance(const MemoObject* self, Position from, int64_t token) {
  const auto lock = Lock(*self->memo);
  return self->memo->Advance(from, token);
}

Position Accept(const MemoObject* self, Position from, int64_t token) {
  const auto lock = Lock(*self->memo);
  return self->memo->Accept(from, token);
}

int Complete(const MemoObject* self, Position position) {
  const auto lock = Lock(*self->memo);
  return self->memo->Complete(position);
}

int Fill(const MemoObject* self, Position position, ffi::TensorView mask, int64_t row) {
  const auto lock = Lock(*self->memo);
  return self->memo->Fill(position, RowsFrom(*self->memo, mask, row)[0]);
}

void Remember(const MemoObject* self, Position position, ffi::TensorView mask, int64_t row,
              bool complete) {
  const auto lock = Lock(*self->memo);
  self->memo->Remember(position, RowsFrom(*self->memo, mask, row)[0], complete);
}

ffi::ObjectRef NewWalk(const MemoObject* self, Position root, ffi::Bytes tokens,
                       ffi::Bytes first_child, ffi::Bytes next_sibling, ffi::Tensor mask,
                       int64_t first_row, ffi::Bytes ends) {
  auto object = ffi::make_object<WalkObject>();
  object->memo = self->memo;
  object->mask = mask;
  Tree tree{Unpack<int64_t>(tokens), Unpack<int64_t>(first_child), Unpack<int64_t>(next_sibling)};
  object->walk.emplace(*self->memo, root, std::move(tree), RowsFrom(*self->memo, mask, first_row),
                       Unpack<int32_t>(ends));
  return ffi::ObjectRef(std::move(object));
}

// `complete` goes with the row that the caller has filled; it is absent on the first call.
ffi::Bytes RunWalk(WalkObject* self, ffi::Optional<bool> complete) {
  const auto lock = Lock(*self->memo);
  if (complete.has_value()) self->walk->Supply(*complete);
  const std::vector<int32_t> route = self->walk->Run();
  if (route.empty()) return {};
  return {reinterpret_cast<const char*>(route.data()), route.size() * sizeof(int32_t)};
}

ffi::Bytes WalkOutcomes(WalkObject* self) { return self->walk->outcomes(); }

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_new, NewStore)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_counts, StoreCounts)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_fill_batch, StoreFillBatch)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_new, NewMemo)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_number, Number)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_grammar_bytes, GrammarBytes)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_start, Start)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_advance, Advance)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_accept, Accept)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_complete, Complete)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_fill, Fill)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(memo_remember, Remember)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(walk_new, NewWalk)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(walk_run, RunWalk)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(walk_outcomes, WalkOutcomes)

}  // namespace grammar_guard
