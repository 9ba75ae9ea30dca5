// A deterministic automaton over bytes for any grammar, built as it is used.
//
// A *frame* is something left to match: a node, the rest of a text, a repeat with its counts. A
// *stack* is a list of frames, matched from the top. A *state* is a set of stacks, one for each
// way to parse the text so far. Stacks are linked lists of interned *cells*, and a set shares its
// equal tops and bottoms, so equal states have equal numbers and ambiguity costs polynomial time.
//
// A state is *opened* when it is first asked about. That expands its top frames until each is one
// that reads a byte or a token itself. Those stacks are the state's *threads*.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "automaton/cell.h"
#include "automaton/value_reader.h"
#include "base/interner.h"
#include "base/small_vector.h"
#include "grammar/table.h"

namespace grammar_guard {

// A repeat's minimum that no number of rounds reaches.
constexpr int32_t kEndless = INT32_MAX;

struct Lexeme;
class Lexemes;
struct Mask;

// What opening a state finds, and the transitions taken from it so far.
struct State {
  static constexpr int kFewEdges = 8;

  const StateId* begin() const { return threads; }
  const StateId* end() const { return threads + thread_count; }

  ByteSet first;  // Any other byte leads to kDead. In an intersection or a set, so may these.
  StateId* row;   // By byte, once there are more than a few edges. 0 is not known yet.
  uint8_t edge_count, edge_bytes[kFewEdges];
  bool is_accepting, reads_tokens;
  bool knows_value;  // It holds the text of a unique string, which `Forget` would drop.
  StateId edge_targets[kFewEdges];
  int32_t thread_count;
  StateId forgotten;  // Once `Forget` has found it.
  const StateId* threads;
  // Its mask, once that is known, and a bound on the distance after any token in it.
  const Mask* mask;
  int32_t longest_after;
};

// A ValueReader as a frame holds it, with texts interned.
struct UniqueItem {
  static constexpr int32_t kForgotten = -1;

  int32_t option;
  ValueReader::Phase phase;
  StateId state;
  int32_t rivals, escape;
  int32_t text;  // The value so far, or kForgotten.
};

// Any method may throw TooMuchWork, which leaves the automaton valid.
class Automaton {
 public:
  // Without `lexemes`, the table has none. `Distance` works only with `measures`.
  Automaton(const Table& table, Meter& meter, Lexemes* lexemes, bool measures);

  const Table& table() const { return table_; }
  Usage& usage() const { return usage_; }
  Cell CellOf(StateId id) const { return cells_[id].cell; }
  StateId Intern(Cell cell);

  StateId Start(NodeId node) { return Push(node, kEnd); }
  StateId Rounds(NodeId repeat, int32_t low, int32_t high, StateId rest);

  State& Open(StateId id) { return cells_[id].state ? *cells_[id].state : Expand(id); }

  StateId Step(StateId id, int byte) {
    const State& state = Open(id);
    if (!state.first.Has(byte)) return kDead;
    if (state.row) {
      if (const StateId known = state.row[byte]) return known;
    } else {
      for (int i = 0; i < state.edge_count; ++i) {
        if (state.edge_bytes[i] == byte) return state.edge_targets[i];
      }
    }
    return Derive(id, byte);
  }
  StateId Step(StateId id, std::string_view bytes, bool may_split = true);

  // Bytes that lead from the state to where `byte` does. There may be others.
  ByteSet Alike(StateId id, int byte);

  // Calls `visit(byte, next)` with the lowest byte of each group of `bytes` that leads on.
  template <typename Visit>
  void ForEachMove(StateId id, ByteSet bytes, Visit visit) {
    bytes &= Open(id).first;
    for (int byte = bytes.Next(0); byte < 256; byte = bytes.Next(byte)) {
      bytes &= ~Alike(id, byte);
      if (const StateId next = Step(id, byte)) visit(byte, next);
    }
  }

  StateId Union(SmallVector<StateId>& states, int depth = 0);
  StateId Union(StateId left, StateId right, int depth = 0);

  // Bytes in the shortest text that finishes the state. With a unique value ahead, and in a lexeme
  // with an intersection, it may be too low; `ExactDistance` is right for the latter.
  int32_t Distance(StateId id) const { return cells_[id].distance; }
  int32_t ExactDistance(StateId id);

  // The state with other counts: equivalent, looser or stricter on inputs of up to `reach` bytes.
  // Only a lexeme's automaton is asked.
  enum class Counts { kSame, kLooser, kStricter };
  StateId WithCounts(StateId id, Counts how, int32_t reach, int depth = 0);
  // What the frames of one repeat in a state have to count: a minimum, or else a maximum.
  struct LeastCount {
    int32_t rounds = 0;  // The least among them. 0 if they count nothing, or not all the same kind.
    bool is_minimum = false;
  };
  LeastCount LeastCountOf(StateId id, NodeId repeat);
  // The state with `rounds`, which may be negative, added to each count of those frames.
  StateId AddRounds(StateId id, NodeId repeat, int32_t rounds, int depth = 0);

  // Results that only some states need, under keys of a kind and two numbers.
  enum class Known {
    kUnion,
    kCounts,
    kLeastCount,
    kAddedRounds,
    kFinishes,
    kDeadEnds,
    kDistance,
    kClimb,
    kProgress,
    kPlenty,
    kSpread,
  };
  int32_t Recall(Known kind, int32_t a, int32_t b = 0);  // -1 if it is not known.
  int32_t Remember(Known kind, int32_t a, int32_t b, int32_t value);

  // Choices and members (choices.cc). `progress` is 0 in a choice.
  bool IsAvailable(NodeId node, int32_t progress, const Option& option);
  bool HasAvailable(NodeId node, int32_t progress, int32_t begin, int32_t end);
  // The state after the whole of the option's literal.
  StateId AfterLiteral(NodeId node, int32_t progress, const Option& option, StateId rest);

  // Lexemes (lexeme.cc).
  Lexeme& LexemeOf(NodeId node) { return *BindLexeme(node).lexeme; }
  bool Uses(const Lexeme& lexeme) const;

  // Scanned text.
  const Scanner& ScannerOf(Cell cell) const {
    return table_.scanners[table_.nodes[cell.node].index];
  }
  Scan ScanOf(Cell cell) const { return records_.Get<Scan>(cell.scan.record); }
  StateId InScan(Cell cell, const Scan& scan) {
    cell.scan.record = records_.Add(scan);
    return Intern(cell);
  }

  // Unique values (unique.cc).
  UniqueItem UniqueItemOf(Cell cell) const {
    return records_.Get<UniqueItem>(cell.options.unique_item);
  }
  Lexeme& LexemeOf(Cell cell, const UniqueItem& item);
  ValueReader ReaderOf(Cell cell);
  // The state after the value. Without its spelling, it is not added to those used.
  StateId AfterValue(Cell cell, std::string_view spelling);
  // The state without the text of its unique strings, so that most bytes lead back to it. It takes
  // the same texts up to the end of the next unique value after those.
  StateId Forget(StateId id);
  // The first byte inside the unique string that the state is in: -1 if there is none so far, and
  // nothing if the string is too long for one token to repeat.
  std::optional<int> FirstByteOfValue(StateId id);

  // Caps on tokens (caps.cc). The earliest deadline in the state's stacks: kNotSet for a cap that
  // has just begun, and kNoDeadline outside all caps.
  static constexpr int32_t kNoDeadline = INT32_MAX;
  int32_t Deadline(StateId id) const { return table_.has_caps ? deadlines_[id] : kNoDeadline; }
  // Gives the caps that have just begun their deadlines, counted from `length` tokens.
  StateId StartCaps(StateId id, int64_t length);
  // Drops the parses that are still in a part whose cap has run out, where that leaves others.
  StateId EnforceCaps(StateId id, int64_t length);
  StateId WithoutDeadlines(StateId id);

 private:
  struct Entry {
    Cell cell;
    State* state;
    int32_t distance;
    uint32_t visit;  // The last expansion that met it.
  };
  struct Binding {
    std::shared_ptr<Lexeme> lexeme;
    StateId start;
  };
  // How far a list of members has come. It is interned, followed by a bit for each unordered item.
  struct Progress {
    static constexpr int kWords = 7;

    int32_t slot;          // The first ordered one that is still ahead; past all, once one trails.
    int32_t count;         // Of the items so far, while the bounds make it matter.
    int32_t needed;        // Items that have yet to come.
    int32_t needed_bytes;  // Their shortest length.
    int32_t unused;        // Unordered items that may still come.
    int32_t unique_count;  // Of the unique items so far.
    int32_t used_values;   // Theirs, as a set of JsonValues.
  };
  class Expansion;
  friend class Completions;
  friend class StateCopier;
  using States = SmallVector<StateId>;

  // stacks.cc
  StateId Push(NodeId node, StateId rest);
  StateId NextRound(NodeId repeat, int32_t low, int32_t high, StateId rest);
  StateId TextFrom(NodeId text, int32_t offset, StateId rest);
  void AppendStacks(StateId id, States& stacks) const;
  void JoinCounts(States& stacks);

  // caps.cc
  void NoteDeadline(Cell cell);
  template <typename Edit>
  StateId EditCaps(StateId id, int64_t latest, Edit edit);

  // counts.cc
  void Recount(Cell& repeat, Counts how, int32_t reach) const;
  int32_t LeastCountKey(StateId id, NodeId repeat, int depth);

  // threads.cc, steps.cc
  State& Expand(StateId id);
  ByteSet FirstBytes(Cell thread);
  ByteSet AlikeInScan(Cell thread, int byte);
  bool IsInsideValues(StateId set) const;
  StateId Derive(StateId id, int byte);
  void StepThread(Cell thread, int byte, States& next);

  // distance.cc
  int32_t FrameDistance(Cell cell);
  int32_t ClimbDistance(NodeId goal, NodeId from);

  // choices.cc
  int32_t NoProgress(NodeId members);
  int32_t ProgressAfter(NodeId members, int32_t progress, const Option& item, int32_t used_values);
  Progress ProgressOf(int32_t progress) const { return records_.Get<Progress>(progress); }
  int32_t UsedValues(int32_t progress) const { return ProgressOf(progress).used_values; }
  // The progress, which is one of `owner`, with another set of used values.
  int32_t WithUsedValues(const Automaton& owner, int32_t progress, int32_t used_values);
  bool IsUsed(int32_t progress, const Option& item) const;
  bool MayClose(NodeId members, int32_t progress) const;
  StateId AfterItem(NodeId node, int32_t progress, const Option& option, StateId rest);
  StateId RunPrefix(Cell thread, std::string_view& bytes);
  void StepPrefix(Cell thread, int byte, States& next);
  int32_t DistanceAfter(NodeId members, int32_t progress, const Option* item);
  struct Nearest {
    const Option* option;
    int32_t distance;
  };
  Nearest NearestOption(NodeId node, int32_t progress, int32_t begin, int32_t end);

  // search.cc
  StateId StepBoth(Cell thread, int byte);
  int32_t KnownToFinish(StateId both);
  int64_t SumOfDistances(StateId state);
  bool DiveFinishes(StateId both);
  bool CanFinish(StateId both);
  std::optional<bool> Search(StateId both, bool skips_dead_ends);

  // lexeme.cc
  const Binding& BindLexeme(NodeId node);
  // This and its kin take as many of the bytes as stay inside the frame.
  StateId RunLexeme(StateId id, std::string_view& bytes);
  // The stack of `frame`, once its lexeme has gone on to `state`.
  StateId InLexeme(Cell frame, StateId state);

  // unique.cc
  UniqueItem NewUniqueItem(NodeId members, const Option& item);
  bool HasValuesLeft(int32_t progress, const Option& item);
  StateId RunUnique(Cell thread, std::string_view& bytes);
  StateId StepUnique(Cell thread, int byte);
  StateId ReadValue(Cell thread, std::string_view& bytes);

  const Table& table_;
  Meter& meter_;
  Usage& usage_;
  Lexemes* const lexemes_;
  const bool measures_;
  Arena arena_;
  std::vector<Entry> cells_;
  std::vector<int32_t> deadlines_{kNoDeadline, kNoDeadline};  // By cell, if the table has caps.
  NumberTable numbers_;
  Interner records_;
  JsonValues values_;
  uint32_t visits_ = 0;
  std::vector<int32_t> binding_of_;  // By node, counting from 1.
  std::vector<Binding> bindings_;

  struct Result {
    Known kind;
    int32_t a, b, value;
  };
  Result& ResultOf(Known kind, int32_t a, int32_t b);
  NumberTable result_numbers_;
  std::vector<Result> results_{{}};
};

}  // namespace grammar_guard
