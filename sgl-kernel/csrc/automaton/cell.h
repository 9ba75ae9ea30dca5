// One link of a stack: a frame, which is something left to match, and the stack below it.
#pragma once

#include <cstdint>
#include <tuple>

#include "grammar/table.h"

namespace grammar_guard {

using StateId = int32_t;
constexpr StateId kDead = 0;  // No text leads on from it.
constexpr StateId kEnd = 1;   // The empty stack.

// The name in brackets is the field of `Cell` that the frame uses.
enum class Frame : uint8_t {
  kNone,
  kEither,  // [either] Not a frame: the stacks of another state, and those of `rest`.
  kNode,    // The node, not begun.
  kRepeat,  // [rounds] More rounds of a repeat.
  kClimb,   // [climb] In a left-recursive node, just after a match of one of its leading nodes.
  kItem,    // [options] Members, just before an item.
  kNext,    // [options] Members, just after an item.
  kCap,     // [cap] The end of a part with a cap on its tokens; see caps.cc.
  // These read input.
  kText,     // [text] The rest of a literal.
  kChars,    // A character.
  kPartial,  // [partial] The rest of a character.
  kTokens,   // A token.
  kPrefix,   // [options] Inside the trie of the literals of a choice or of members.
  kLexeme,   // [lexeme] Inside a lexeme.
  kBoth,     // [both] Inside an intersection.
  kUnique,   // [options] Members, inside a unique value.
  kScan,     // [scan] Inside scanned text.
};

struct Cell {
  struct Words {
    int32_t first, second;
  };
  struct Either {
    StateId other;
  };
  struct Rounds {
    int32_t low, high;
  };
  struct Climb {
    NodeId from;
  };
  struct Options {
    union {
      int32_t prefix;       // For kPrefix: a node of the trie.
      int32_t unique_item;  // For kUnique: an interned UniqueItem.
    };
    int32_t progress;  // An interned Progress. It is 0 in a choice.
  };
  struct Cap {
    static constexpr int32_t kNotSet = 0;
    int32_t deadline;
  };
  struct Text {
    int32_t offset;  // In the table's text.
  };
  struct InLexeme {
    StateId state;   // Of the lexeme's own automaton.
    int32_t banked;  // Rounds that the state does not count; see lexeme.h.
  };
  struct InScan {
    int32_t record;  // An interned Scan.
  };
  struct Both {
    StateId left, right;
  };

  Cell() : Cell(Frame::kNone, 0, kDead) {}
  // Its fields are 0.
  Cell(Frame frame, NodeId node, StateId rest) : frame(frame), node(node), words{}, rest(rest) {}
  Cell(Either own, StateId rest) : Cell(Frame::kEither, 0, rest) { either = own; }
  Cell(NodeId node, Rounds own, StateId rest) : Cell(Frame::kRepeat, node, rest) { rounds = own; }
  Cell(NodeId node, Climb own, StateId rest) : Cell(Frame::kClimb, node, rest) { climb = own; }
  Cell(NodeId node, Text own, StateId rest) : Cell(Frame::kText, node, rest) { text = own; }
  Cell(NodeId node, Both own, StateId rest) : Cell(Frame::kBoth, node, rest) { both = own; }
  Cell(NodeId node, InLexeme own, StateId rest) : Cell(Frame::kLexeme, node, rest) { lexeme = own; }
  Cell(NodeId node, PartialCharacter own, StateId rest) : Cell(Frame::kPartial, node, rest) {
    partial = own;
  }
  // A frame with `options`.
  Cell(Frame frame, NodeId node, int32_t progress, StateId rest) : Cell(frame, node, rest) {
    options.progress = progress;
  }

  // All but `rest`, for comparing frames.
  auto Key() const { return std::tuple(Frame{frame}, NodeId{node}, words.first, words.second); }

  Frame frame : 8;
  NodeId node : 24;
  union {
    Words words;  // Whichever of the others it holds.
    Either either;
    Rounds rounds;
    Climb climb;
    Options options;
    Cap cap;
    Text text;
    PartialCharacter partial;
    InLexeme lexeme;
    InScan scan;
    Both both;
  };
  StateId rest;
};
static_assert(sizeof(Cell) == 16);

}  // namespace grammar_guard
