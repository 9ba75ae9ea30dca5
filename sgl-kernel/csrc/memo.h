// Masks, remembered by the automaton's state. The caller computes all but the narrow ones.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "automaton.h"
#include "likeness.h"
#include "mask.h"
#include "trie.h"

namespace grammar_guard {

// A state, together with the generation of the automaton that numbered it. Eviction starts a new
// generation, so a position from before it is merely unknown.
using Position = int64_t;

// Results that are not positions; grammar_guard_kernel/memo.py has the same values.
constexpr Position kUnknown = -1;  // Not tracked, from here on.
constexpr Position kMiss = -2;     // No mask is stored for the position.
constexpr Position kRejected = -3;

class GrammarMemo;

// What the grammars of one vocabulary share: the masks themselves, and one bound on memory.
// Every call on it, or on one of its memos, is made with `mutex` held.
class MaskStore {
 public:
  MaskStore(Tokens tokens, int64_t budget);

  int64_t bytes() const { return bytes_; }
  // Null for a memo that holds nothing, or is another store's.
  GrammarMemo* Numbered(int64_t number) const;

  Tokens tokens;
  std::mutex mutex;
  int64_t hits = 0, misses = 0;
  int64_t walks = 0;  // Masks that the trie gave.

 private:
  friend class GrammarMemo;
  struct Hash {
    size_t operator()(const Mask& mask) const noexcept { return mask.hash(); }
  };

  struct Entry {
    const Mask* mask = nullptr;
    bool complete = false;
  };
  struct Shared {
    Entry entry;
    int64_t users = 0;  // Each also holds the mask.
  };

  void Trim(GrammarMemo& grown);

  Trie trie_;
  std::vector<Suffixes> suffixes_;
  std::unordered_map<std::string, Shared> by_likeness_;
  std::unordered_map<Mask, int64_t, Hash> users_;    // How many memos hold each mask.
  std::unordered_map<int64_t, GrammarMemo*> memos_;  // Those that hold anything.
  Mask incoming_;  // Most are stored already, and then need no memory of their own.
  int64_t budget_, bytes_ = 0, clock_ = 0;
};

class GrammarMemo {
 public:
  // With `walks`, the grammar must have no dead end, and narrow masks are computed here.
  GrammarMemo(std::shared_ptr<MaskStore> store, Grammar grammar, bool walks);
  ~GrammarMemo();  // Takes the mutex itself.

  MaskStore& store() const { return *store_; }
  const Grammar& grammar() const { return grammar_; }
  int64_t number() const { return number_; }  // No other memo ever has it.

  Position Start();
  // The position after a token that is known to be allowed.
  Position Advance(Position from, int64_t token);
  // The same, if the stored mask allows the token; otherwise kRejected or kMiss.
  Position Accept(Position from, int64_t token);

  // These return whether the text is a whole sentence, or kMiss.
  int Complete(Position position);
  int Fill(Position position, uint32_t* row);

  void Remember(Position position, const uint32_t* row, bool complete);

 private:
  friend class MaskStore;
  using Entry = MaskStore::Entry;
  using Shared = std::pair<const std::string, MaskStore::Shared>;

  bool IsCurrent(Position position) const;
  Entry Find(Position position);
  Entry Borrow(Position position);
  int Walk(Position position, uint32_t* row);
  void Keep(int32_t key, Entry entry);
  void Hold(Shared& shared);
  void Recount();
  void Evict();

  std::shared_ptr<MaskStore> store_;
  Grammar grammar_;
  bool walks_;
  int64_t number_;
  std::optional<Automaton> automaton_;
  std::optional<Likenesses> likenesses_;
  std::unordered_set<Shared*> shared_;
  std::vector<Entry> entries_;  // By mask key.
  std::unordered_set<const Mask*> masks_;
  int64_t generation_ = 0, last_use_ = 0;
  int64_t own_bytes_ = 0;   // Its part of the store's count.
  int64_t mask_bytes_ = 0;  // Its masks and likenesses, shared or not.
};

}  // namespace grammar_guard
