// The entry points behind grammar_guard_kernel/drafts.py.
#include <tvm/ffi/cast.h>
#include <tvm/ffi/function.h>

#include "drafts/drafter.h"
#include "matcher/objects.h"

namespace grammar_guard {
namespace {

namespace ffi = tvm::ffi;

struct DrafterObject : ffi::Object {
  ffi::ObjectRef store;
  std::shared_ptr<Drafter> drafter;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.Drafter", DrafterObject, ffi::Object);
};

struct RequestObject : ffi::Object {
  ffi::ObjectRef store;
  mutable std::optional<RequestDrafter> drafter;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("grammar_guard.RequestDrafter", RequestObject, ffi::Object);
};

ffi::ObjectRef DrafterNew(const StoreObject* store) {
  auto object = ffi::make_object<DrafterObject>();
  object->store = ffi::GetRef<ffi::ObjectRef>(store);
  object->drafter = std::make_shared<Drafter>(store->store);
  return ffi::ObjectRef(std::move(object));
}

ffi::ObjectRef DrafterFollow(const DrafterObject* self, ffi::Bytes prompt) {
  auto object = ffi::make_object<RequestObject>();
  object->store = self->store;
  object->drafter.emplace(self->drafter, Unpack<int64_t>(prompt));
  return ffi::ObjectRef(std::move(object));
}

// A handle of -1 is for a request with no matcher.
ffi::Bytes DrafterDraft(const RequestObject* self, ffi::Bytes tokens, int64_t handle, int count,
                        bool as_chain) {
  const StoreObject* store = self->store.as<StoreObject>();
  const auto draft = [&](AutomatonAnswer* answer) {
    return Pack(self->drafter->Drafts(Unpack<int64_t>(tokens), answer, count, as_chain));
  };
  if (handle >= 0)
    return WithMatcher(store, handle,
                       [&](Matcher& own) { return draft(own.AnsweringAutomaton()); });
  const std::lock_guard lock(store->store->mutex);
  return draft(nullptr);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_new, DrafterNew)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_follow, DrafterFollow)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(drafter_draft, DrafterDraft)

}  // namespace grammar_guard
