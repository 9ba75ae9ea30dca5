// The entry points behind grammar_guard_kernel/matcher.py.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include "arrays.h"
#include "drafts/rehearsal.h"
#include "matcher/automaton_answer.h"
#include "matcher/engine_answer.h"
#include "matcher/objects.h"

namespace grammar_guard {
namespace {

namespace ffi = tvm::ffi;

struct GrammarObject : ffi::Object {
  std::shared_ptr<Grammar> grammar;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.Grammar", GrammarObject, ffi::Object);
};

struct MarkersObject : ffi::Object {
  std::shared_ptr<Store> store;
  std::shared_ptr<const ThinkingMarkers> markers;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.ThinkingMarkers", MarkersObject, ffi::Object);
};

struct BadWordsObject : ffi::Object {
  std::shared_ptr<const BadWords> words;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.BadWords", BadWordsObject, ffi::Object);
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

std::vector<int32_t> TokenIds(const StoreObject* self, const ffi::Bytes& packed) {
  const std::vector<int32_t> ids = Unpack<int32_t>(packed);
  for (const int32_t id : ids) Require(id >= 0 && id < self->store->tokens.size(), "bad token id");
  return ids;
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
                           bool closes, ffi::Optional<ffi::Bytes> prompt) {
  auto object = ffi::make_object<GrammarObject>();
  const std::vector<int64_t> ids = Unpack<int64_t>(prompt.value_or(ffi::Bytes()));
  object->grammar = Translated([&] {
    return std::make_shared<Grammar>(self->store, std::string_view(table.data(), table.size()),
                                     Unpack<int32_t>(spelled), closes,
                                     prompt.has_value() ? &ids : nullptr);
  });
  return ffi::ObjectRef(std::move(object));
}

void GrammarRehearse(const GrammarObject* self) { Rehearse(self->grammar); }

int64_t GrammarBytes(const GrammarObject* self) { return self->grammar->table().SizeInBytes(); }

ffi::ObjectRef MarkersNew(const StoreObject* self, ffi::Bytes end_ids, ffi::Bytes tool_start_ids,
                          ffi::Bytes banned) {
  auto object = ffi::make_object<MarkersObject>();
  object->store = self->store;
  const std::lock_guard lock(self->store->mutex);
  object->markers = Translated([&] {
    return std::make_shared<ThinkingMarkers>(*self->store, TokenIds(self, end_ids),
                                             TokenIds(self, tool_start_ids),
                                             TokenIds(self, banned));
  });
  return ffi::ObjectRef(std::move(object));
}

ffi::ObjectRef BadWordsNew(const StoreObject* self, ffi::Bytes phrases, bool decodes) {
  auto object = ffi::make_object<BadWordsObject>();
  object->words = std::make_shared<BadWords>(self->store, std::string(phrases), decodes);
  return ffi::ObjectRef(std::move(object));
}

template <typename Kind, typename... Arguments>
int64_t Open(const StoreObject* self, Arguments&&... arguments) {
  const std::lock_guard lock(self->store->mutex);
  return self->matchers.Add(self->store,
                            std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
}

int64_t MatcherOpen(const StoreObject* self, const GrammarObject* grammar) {
  Require(&grammar->grammar->store() == self->store.get(), "the grammar is another store's");
  return Open<AutomatonAnswer>(self, grammar->grammar);
}

int64_t MatcherOpenFree(const StoreObject* self) { return Open<FreeAnswer>(self, *self->store); }

// `call` returns a negative number if the engine has failed.
int64_t MatcherOpenEngine(const StoreObject* self, ffi::Function call, ffi::Tensor tensor,
                          ffi::Bytes spelled, ffi::Bytes terminals) {
  const Vector<uint32_t> row(tensor);
  Require(row.stride == 1 && row.size >= self->store->tokens.words(), "the row is too short");
  const auto checked = [call, tensor](EngineAnswer::Call what, int64_t argument) {
    const int64_t result = call(static_cast<int32_t>(what), argument).cast<int64_t>();
    if (result < 0) throw std::runtime_error("the engine has failed");
    return result != 0;
  };
  EngineAnswer::Engine engine{checked, row.data, TokenIds(self, spelled),
                              TokenIds(self, terminals)};
  return Open<EngineAnswer>(self, *self->store, std::move(engine));
}

void MatcherClose(const StoreObject* self, int64_t handle) {
  const std::lock_guard lock(self->store->mutex);
  self->matchers.Remove(handle);
}

void MatcherThinkFirst(const StoreObject* self, int64_t handle, const MarkersObject* markers,
                       int32_t start, int32_t opener, int32_t reopener, int64_t max_tokens,
                       ffi::Bytes excluded, bool forbids_empty_block, bool is_in_grammar,
                       ffi::Array<ffi::Bytes> openings, ffi::Array<ffi::Bytes> call_starts,
                       bool may_end) {
  Require(markers->store == self->store, "the markers are another store's");
  Require(start >= 0 && start <= int32_t(ThinkingRules::Start::kEither), "bad start");
  Require(std::max(opener, reopener) < self->store->tokens.size(), "bad token id");
  ThinkingRules rules{markers->markers,
                      ThinkingRules::Start(start),
                      opener,
                      reopener,
                      max_tokens,
                      TokenIds(self, excluded),
                      forbids_empty_block,
                      is_in_grammar,
                      {},
                      {},
                      may_end};
  for (const ffi::Bytes& opening : openings) rules.openings.emplace_back(opening);
  for (const ffi::Bytes& start : call_starts) {
    if (start.size() > 0)
      rules.call_starts.emplace_back(start.data(),
                                     std::min<size_t>(start.size(), limits::kLongestCallStart));
  }
  WithFields(self, handle, [&](Matcher& matcher) { matcher.ThinkFirst(std::move(rules)); });
}

void MatcherForbid(const StoreObject* self, int64_t handle, const BadWordsObject* bad) {
  Require(&bad->words->store() == self->store.get(), "the words are another store's");
  WithFields(self, handle, [&](Matcher& matcher) { matcher.Forbid(bad->words); });
}

void MatcherStart(const StoreObject* self, int64_t handle, ffi::Bytes ids, ffi::Bytes textual,
                  ffi::Bytes spelled, bool keeps_textual, int64_t min_tokens, bool may_wait) {
  EndRules rules{TokenIds(self, ids), TokenIds(self, textual), TokenIds(self, spelled),
                 keeps_textual, min_tokens};
  WithFields(self, handle, [&](Matcher& matcher) {
    matcher.Start(std::move(rules));
    matcher.may_wait = may_wait;
  });
}

void MatcherSetBudget(const StoreObject* self, int64_t handle, int64_t tokens) {
  WithFields(self, handle, [&](Matcher& matcher) { matcher.SetBudget(tokens); });
}

bool MatcherFill(const StoreObject* self, int64_t handle, ffi::TensorView mask, int64_t row) {
  const Matrix<uint32_t> rows = RowsOf(*self->store, mask);
  Require(row >= 0 && row < rows.height, "the row is outside the mask");
  return WithMatcher(self, handle, [&](Matcher& matcher) {
    const Mask& allowed = matcher.NextTokens();
    std::fill_n(rows[row], rows.width, 0);
    allowed.AddTo(rows[row]);
    return matcher.IsComplete();
  });
}

// Returns how many it took.
int64_t MatcherAccept(const StoreObject* self, int64_t handle, ffi::Bytes tokens) {
  int64_t count = 0;
  for (const int64_t token : Unpack<int64_t>(tokens)) {
    const auto accept = [&](Matcher& matcher) { return matcher.Accept(token); };
    if (WithMatcher(self, handle, accept) == Matcher::Outcome::kRejected) break;
    ++count;
  }
  return count;
}

void MatcherRollback(const StoreObject* self, int64_t handle, int64_t count) {
  WithFields(self, handle, [&](Matcher& matcher) { matcher.Rollback(count); });
}

bool MatcherIsComplete(const StoreObject* self, int64_t handle) {
  return WithMatcher(self, handle, [](Matcher& matcher) { return matcher.IsComplete(); });
}

int64_t MatcherLength(const StoreObject* self, int64_t handle) {
  return WithFields(self, handle, [](Matcher& matcher) { return matcher.length(); });
}

ffi::Optional<ffi::Bytes> MatcherAnswer(const StoreObject* self, int64_t handle, int64_t length,
                                        ffi::Bytes extra) {
  const std::optional<std::string> text = WithMatcher(self, handle, [&](Matcher& matcher) {
    return matcher.AnswerAt(length, Unpack<int64_t>(extra));
  });
  if (!text) return std::nullopt;
  return ffi::Bytes(*text);
}

ffi::Bytes MatcherAnswerSoFar(const StoreObject* self, int64_t handle, int64_t length) {
  return WithFields(self, handle, [&](Matcher& matcher) { return matcher.AnswerSoFar(length); });
}

int64_t MatcherNeed(const StoreObject* self, int64_t handle) {
  return WithMatcher(self, handle, [](Matcher& matcher) { return matcher.Need(); });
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
  const std::vector<int64_t> handles = Unpack<int64_t>(packed_handles);
  const std::vector<int64_t> links = Unpack<int64_t>(trees);
  const Vector<int32_t> numbers(out);
  Require(pool->store == self->store, "the pool is another store's");
  Require(width >= 1 && width <= limits::kTreeNodes, "bad width");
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
TVM_FFI_DLL_EXPORT_TYPED_FUNC(grammar_rehearse, GrammarRehearse)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(grammar_bytes, GrammarBytes)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(markers_new, MarkersNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(bad_words_new, BadWordsNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_forbid, MatcherForbid)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_answer_so_far, MatcherAnswerSoFar)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_open, MatcherOpen)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_open_free, MatcherOpenFree)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_open_engine, MatcherOpenEngine)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_think_first, MatcherThinkFirst)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_start, MatcherStart)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_close, MatcherClose)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_fill, MatcherFill)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_accept, MatcherAccept)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_rollback, MatcherRollback)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_is_complete, MatcherIsComplete)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_length, MatcherLength)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_answer, MatcherAnswer)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_set_budget, MatcherSetBudget)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_need, MatcherNeed)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matcher_was_narrowed, MatcherWasNarrowed)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_accept, BatchAccept)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_prepare, BatchPrepare)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(batch_mask, BatchMask)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(pool_new, PoolNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(pool_take_changed, PoolTakeChanged)

}  // namespace grammar_guard
