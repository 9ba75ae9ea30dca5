#include "masks/mask.h"

#include <algorithm>

#include "base/interner.h"
#include "base/small_vector.h"

namespace grammar_guard {
namespace {

constexpr size_t kManyTokens = 256;  // Clearing this many costs as much as clearing a row.
constexpr size_t kManyParts = 32;

}  // namespace

void MaskRecipe::Clear() {
  bits.clear();
  parts.clear();
  tokens.clear();
  removed.clear();
}

void MaskRecipe::DropRepeats() {
  if (parts.size() < kManyParts) return;
  const auto drop = [](auto& items) {
    std::sort(items.begin(), items.end(), std::less());
    items.erase(std::unique(items.begin(), items.end()), items.end());
  };
  drop(parts);
  drop(tokens);
}

bool MaskRecipe::operator==(const MaskRecipe& other) const {
  return parts == other.parts && tokens == other.tokens && removed == other.removed &&
         bits == other.bits;
}

Mask::Mask(const MaskRecipe& recipe, uint64_t hash, std::shared_ptr<Usage> usage)
    : MaskRecipe(recipe), hash(hash), meter_(std::move(usage)) {
  is_wide = !bits.empty() || tokens.size() > kManyTokens;
  owned_parts_.reserve(parts.size());
  for (const Mask* part : parts) {
    is_wide |= part->is_wide;
    owned_parts_.push_back(part->shared_from_this());
  }
  meter_.Add(sizeof(Mask) + 4 * (bits.size() + tokens.size() + removed.size()) + 24 * parts.size());
}

bool Mask::Has(int32_t token) const {
  if (std::count(removed.begin(), removed.end(), token)) return false;
  if (!bits.empty() && bits[token >> 5] >> (token & 31) & 1) return true;
  return std::count(tokens.begin(), tokens.end(), token) ||
         std::any_of(parts.begin(), parts.end(), [&](auto& part) { return part->Has(token); });
}

bool Mask::IsEmpty() const {
  // Tokens are removed only from a mask that has plenty.
  return tokens.empty() && std::all_of(bits.begin(), bits.end(), [](uint32_t w) { return !w; }) &&
         std::all_of(parts.begin(), parts.end(), [](auto& part) { return part->IsEmpty(); });
}

bool Mask::HasRow() const {
  return !bits.empty() ||
         std::any_of(parts.begin(), parts.end(), [](auto& part) { return part->HasRow(); });
}

void Mask::AddTo(uint32_t* row) const {
  SmallVector<int32_t, 64> absent;
  for (const int32_t token : removed) {
    if ((row[token >> 5] >> (token & 31) & 1) == 0) absent.Add(token);
  }
  for (const Mask* part : parts) part->AddTo(row);
  const uint32_t* __restrict own = bits.data();
  for (size_t w = 0, words = bits.size(); w < words; ++w) row[w] |= own[w];
  for (const int32_t token : tokens) row[token >> 5] |= 1u << (token & 31);
  for (const int32_t token : absent) row[token >> 5] &= ~(1u << (token & 31));
}

void Mask::RemoveFrom(uint32_t* row) const {
  for (const Mask* part : parts) part->RemoveFrom(row);
  std::fill_n(row, bits.size(), 0);
  for (const int32_t token : tokens) row[token >> 5] = 0;
}

KnownMasks::KnownMasks(std::shared_ptr<Usage> usage, bool keeps)
    : usage_(std::move(usage)), slots_(keeps ? limits::kKnownMasks : 0) {}

MaskPtr KnownMasks::Find(const MaskRecipe& recipe) {
  const bool is_only_a_part = recipe.parts.size() == 1 && recipe.bits.empty() &&
                              recipe.tokens.empty() && recipe.removed.empty();
  if (is_only_a_part) return recipe.parts[0]->shared_from_this();
  uint64_t hash = HashOf(recipe.bits.data(), recipe.bits.size());
  hash = HashOf(recipe.tokens.data(), recipe.tokens.size(), hash);
  hash = HashOf(recipe.removed.data(), recipe.removed.size(), hash);
  for (const Mask* part : recipe.parts) hash = Mix(hash, part->hash);
  if (slots_.empty()) return std::make_shared<Mask>(recipe, hash, usage_);
  Slot& slot = slots_[hash >> 32 & (slots_.size() - 1)];
  if (slot.hash != hash || !slot.mask || !(*slot.mask == recipe)) {
    slot = {hash, std::make_shared<Mask>(recipe, hash, usage_)};
  }
  return slot.mask;
}

void KnownMasks::Clear() { std::fill(slots_.begin(), slots_.end(), Slot{}); }

}  // namespace grammar_guard
