#include "memo.h"

#include <algorithm>
#include <atomic>

namespace grammar_guard {
namespace {

// One grammar may take this fraction of the budget, so a greedy one evicts itself, not the rest.
constexpr int64_t kShares = 4;
// Keeps state numbers within 32 bits, whatever the budget.
constexpr int64_t kMaxShare = int64_t{1} << 30;
// A node of a standard hash table, and its bucket.
constexpr int64_t kNodeBytes = 48;

int32_t StateOf(Position position) { return position & INT32_MAX; }

int64_t SizeOf(const std::string& likeness) { return likeness.capacity() + 2 * kNodeBytes; }

}  // namespace

MaskStore::MaskStore(Tokens vocabulary, int64_t budget)
    : tokens(std::move(vocabulary)), trie_(tokens), budget_(budget) {
  // Whitespace gets its own: far fewer suffixes follow it, so far more of its states are alike.
  suffixes_.emplace_back(tokens, ByteSet().set(' ').set('\t').set('\n').set('\r'));
  suffixes_.emplace_back(tokens, ByteSet().set());
}

GrammarMemo* MaskStore::Numbered(int64_t number) const {
  const auto found = memos_.find(number);
  return found == memos_.end() ? nullptr : found->second;
}

void MaskStore::Trim(GrammarMemo& grown) {
  if (grown.own_bytes_ + grown.mask_bytes_ > std::min(budget_ / kShares, kMaxShare)) grown.Evict();
  while (bytes_ > budget_ && !memos_.empty()) {
    const auto older = [](auto a, auto b) { return a.second->last_use_ < b.second->last_use_; };
    std::min_element(memos_.begin(), memos_.end(), older)->second->Evict();
  }
}

GrammarMemo::GrammarMemo(std::shared_ptr<MaskStore> store, Grammar grammar, bool walks)
    : store_(std::move(store)),
      grammar_(std::move(grammar)),
      walks_(walks && !grammar_.has_both()) {
  static std::atomic<int64_t> made = 0;
  number_ = made++;
}

GrammarMemo::~GrammarMemo() {
  const std::lock_guard lock(store_->mutex);
  Evict();
}

Position GrammarMemo::Start() {
  if (!automaton_) {
    automaton_.emplace(grammar_, store_->tokens);
    likenesses_.emplace(grammar_, *automaton_, store_->tokens, store_->suffixes_);
    store_->memos_.emplace(number_, this);
  }
  const Position start = generation_ << 32 | automaton_->start();
  Recount();
  return start;
}

Position GrammarMemo::Advance(Position from, int64_t token) {
  // How a control token moves a parser is the engine's own affair: it need not be by its bytes.
  if (!IsCurrent(from) || !store_->tokens.IsText(token)) return kUnknown;
  const int32_t state = automaton_->Step(StateOf(from), store_->tokens[token]);
  const Position next = state > Automaton::kDead ? generation_ << 32 | state : kUnknown;
  Recount();
  return next;
}

Position GrammarMemo::Accept(Position from, int64_t token) {
  if (token < 0 || token >= store_->tokens.size()) return kRejected;
  const Mask* mask = Find(from).mask;
  if (mask == nullptr) return kMiss;
  return mask->Allows(token) ? Advance(from, token) : kRejected;
}

int GrammarMemo::Complete(Position position) {
  const Entry entry = Find(position);
  return entry.mask != nullptr ? entry.complete : kMiss;
}

int GrammarMemo::Fill(Position position, uint32_t* row) {
  Entry entry = Find(position);
  if (entry.mask == nullptr) entry = Borrow(position);
  if (entry.mask == nullptr) {
    const int complete = Walk(position, row);
    ++(complete == kMiss ? store_->misses : store_->walks);
    return complete;
  }
  ++store_->hits;
  entry.mask->WriteTo(row, store_->tokens.words());
  return entry.complete;
}

void GrammarMemo::Remember(Position position, const uint32_t* row, bool complete) {
  if (!IsCurrent(position)) return;
  store_->incoming_.Assign(row, store_->tokens.words());
  const Entry entry{&store_->users_.try_emplace(store_->incoming_, 0).first->first, complete};
  const int32_t key = automaton_->MaskKey(StateOf(position));
  Keep(key, entry);
  if (std::string likeness = likenesses_->Of(key); !likeness.empty()) {
    const auto [shared, added] = store_->by_likeness_.try_emplace(std::move(likeness));
    if (added) {
      shared->second.entry = entry;
      Hold(*shared);
    }
  }
  Recount();
}

// Takes the mask of another state, of any grammar, that has this one's likeness.
GrammarMemo::Entry GrammarMemo::Borrow(Position position) {
  if (!IsCurrent(position)) return {};
  const int32_t key = automaton_->MaskKey(StateOf(position));
  const auto shared = store_->by_likeness_.find(likenesses_->Of(key));
  if (shared != store_->by_likeness_.end()) {
    Keep(key, shared->second.entry);
    Hold(*shared);
  }
  return Find(position);  // Which counts the growth.
}

int GrammarMemo::Walk(Position position, uint32_t* row) {
  if (!walks_ || !IsCurrent(position)) return kMiss;
  if (!store_->trie_.FillNarrow(*automaton_, StateOf(position), row)) {
    Recount();
    return kMiss;
  }
  const bool complete = automaton_->IsComplete(StateOf(position));
  Remember(position, row, complete);
  return complete;
}

void GrammarMemo::Keep(int32_t key, Entry entry) {
  if (masks_.insert(entry.mask).second) {
    mask_bytes_ += entry.mask->bytes();
    if (store_->users_.at(*entry.mask)++ == 0) store_->bytes_ += entry.mask->bytes() + kNodeBytes;
  }
  if (static_cast<size_t>(key) >= entries_.size()) entries_.resize(key + 1);
  entries_[key] = entry;
}

void GrammarMemo::Hold(Shared& shared) {
  if (!shared_.insert(&shared).second) return;
  mask_bytes_ += SizeOf(shared.first);
  if (shared.second.users++ == 0) store_->bytes_ += SizeOf(shared.first);
}

bool GrammarMemo::IsCurrent(Position position) const {
  return position >> 32 == generation_ && automaton_ && automaton_->Has(StateOf(position));
}

GrammarMemo::Entry GrammarMemo::Find(Position position) {
  if (!IsCurrent(position)) return {};
  const size_t key = automaton_->MaskKey(StateOf(position));
  Recount();
  return key < entries_.size() ? entries_[key] : Entry{};
}

// Notes a use, and any growth. It may evict this very memo.
void GrammarMemo::Recount() {
  last_use_ = ++store_->clock_;
  const int64_t bytes = automaton_->bytes() + likenesses_->bytes() +
                        entries_.capacity() * sizeof(Entry) +
                        (masks_.size() + shared_.size()) * kNodeBytes;
  if (bytes == own_bytes_) return;
  store_->bytes_ += bytes - own_bytes_;
  own_bytes_ = bytes;
  store_->Trim(*this);
}

void GrammarMemo::Evict() {
  for (Shared* shared : shared_) {
    if (--shared->second.users > 0) continue;
    store_->bytes_ -= SizeOf(shared->first);
    store_->by_likeness_.erase(store_->by_likeness_.find(shared->first));
  }
  for (const Mask* mask : masks_) {
    const auto stored = store_->users_.find(*mask);
    if (--stored->second > 0) continue;
    store_->bytes_ -= mask->bytes() + kNodeBytes;
    store_->users_.erase(stored);
  }
  store_->bytes_ -= own_bytes_;
  store_->memos_.erase(number_);
  own_bytes_ = mask_bytes_ = 0;
  masks_ = decltype(masks_)();
  entries_ = decltype(entries_)();
  shared_ = decltype(shared_)();
  likenesses_.reset();
  automaton_.reset();
  generation_ = (generation_ + 1) & INT32_MAX;
}

}  // namespace grammar_guard
