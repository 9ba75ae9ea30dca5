#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/usage.h"

namespace grammar_guard {

struct Mask;
using MaskPtr = std::shared_ptr<const Mask>;

// A set of tokens: the union of `bits`, `parts` and `tokens`, less `removed`. A string's mask in a
// new schema is thus a reference to the mask of any string, and a short list.
struct MaskRecipe {
  void Clear();
  // Many parses give the same parts and tokens many times. With few, this does nothing.
  void DropRepeats();
  bool operator==(const MaskRecipe& other) const;

  std::vector<uint32_t> bits;  // Empty, or a whole row.
  std::vector<const Mask*> parts;
  std::vector<int32_t> tokens, removed;
};

struct Mask : MaskRecipe, std::enable_shared_from_this<Mask> {
  Mask(const MaskRecipe& recipe, uint64_t hash, std::shared_ptr<Usage> usage);

  bool Has(int32_t token) const;
  bool IsEmpty() const;
  // Whether it or a part is a whole row of bits, as one that allows most tokens is.
  bool HasRow() const;
  // Sets its bits, and clears none.
  void AddTo(uint32_t* row) const;
  // The reverse, which is quicker than clearing the whole row unless it `is_wide`.
  void RemoveFrom(uint32_t* row) const;

  const uint64_t hash;
  bool is_wide;
  mutable int32_t number = -1;  // Its row in a pool, if that still holds it.

 private:
  std::vector<MaskPtr> owned_parts_;
  Meter meter_;
};

// Gives recently made masks that are equal one identity, and so one row in the pool.
class KnownMasks {
 public:
  KnownMasks(std::shared_ptr<Usage> usage, bool keeps);

  MaskPtr Find(const MaskRecipe& recipe);
  void Clear();

 private:
  struct Slot {
    uint64_t hash;
    MaskPtr mask;
  };

  std::shared_ptr<Usage> usage_;
  std::vector<Slot> slots_;
};

}  // namespace grammar_guard
