// Opening a state: from its stacks to its threads.
#include "automaton/automaton.h"
#include "automaton/lexeme.h"

namespace grammar_guard {

// To *begin* a node is to add the threads for its matches that are not empty. Nodes are begun from
// the highest rank down, each once, with the union of all that may follow it. So a grammar with
// fifteen levels of operators takes fifteen steps, not 2^15.
class Automaton::Expansion {
 public:
  explicit Expansion(Automaton& automaton)
      : self_(automaton), nodes_(automaton.table_.nodes), visit_(++automaton.visits_) {}

  void Run(StateId id) {
    for (stacks_.Add(id); !stacks_.empty();) Visit(stacks_.Pop());
    while (!waiting_.empty()) {
      const NodeId node = waiting_[0].node;
      States rests;
      while (!waiting_.empty() && waiting_[0].node == node) {
        std::pop_heap(waiting_.begin(), waiting_.end());
        rests.Add(waiting_.Pop().rest);
      }
      Descend(node, self_.Union(rests));
    }
    threads.SortAndDropRepeats();
  }

  States threads;
  bool is_accepting = false;

 private:
  struct Waiting {
    int32_t rank;
    NodeId node;
    StateId rest;
    bool operator<(const Waiting& other) const {
      return rank != other.rank ? rank < other.rank : node < other.node;
    }
  };

  void Visit(StateId id) {
    Entry& entry = self_.cells_[id];
    if (std::exchange(entry.visit, visit_) == visit_) return;
    self_.usage_.Spend(1);
    if (const State* known = entry.state) {
      self_.usage_.Spend(known->thread_count);
      for (const StateId thread : *known) threads.Add(thread);
      is_accepting |= known->is_accepting;
    } else if (const Cell cell = entry.cell; VisitTop(id, cell)) {
      stacks_.Add(cell.rest);
    }
  }

  // Returns whether the top frame may match nothing more.
  bool VisitTop(StateId id, Cell cell) {
    switch (cell.frame) {
      case Frame::kEither:
        stacks_.Add(cell.either.other);
        return true;
      case Frame::kCap:
        return true;
      case Frame::kNode:
        Begin(cell.node, cell.rest);
        return nodes_[cell.node].IsNullable();
      case Frame::kRepeat:
        Begin(nodes_[cell.node].first,
              self_.NextRound(cell.node, cell.rounds.low, cell.rounds.high, cell.rest));
        return cell.rounds.low == 0;
      case Frame::kClimb:
        Climb(cell);
        return cell.climb.from == cell.node;
      case Frame::kItem:
        BeginItems(cell.node, cell.options.progress, cell.rest);
        return false;
      case Frame::kNext:
        if (self_.HasAvailable(cell.node, cell.options.progress, 0, Options(cell.node).size())) {
          const StateId item =
              self_.Intern({Frame::kItem, cell.node, cell.options.progress, cell.rest});
          Begin(nodes_[cell.node].first, item);
          if (nodes_[nodes_[cell.node].first].IsNullable()) stacks_.Add(item);
        }
        return self_.MayClose(cell.node, cell.options.progress);
      case Frame::kLexeme:
        threads.Add(id);
        return self_.LexemeOf(cell.node).automaton.Open(cell.lexeme.state).is_accepting;
      case Frame::kBoth:
        threads.Add(id);
        return self_.Open(cell.both.left).is_accepting && self_.Open(cell.both.right).is_accepting;
      case Frame::kScan:
        threads.Add(id);
        return self_.ScannerOf(cell).MayEnd(self_.ScanOf(cell));
      case Frame::kUnique: {
        threads.Add(id);
        // A string ends at its quote, but a bare value only with the byte after it.
        if (self_.UniqueItemOf(cell).phase != ValueReader::kBare) return false;
        const ValueReader reader = self_.ReaderOf(cell);
        if (reader.IsWholeAndNew()) stacks_.Add(self_.AfterValue(cell, reader.pending));
        return false;
      }
      default:
        threads.Add(id);
        return false;
    }
  }

  void Begin(NodeId id, StateId rest) {
    const Node& node = nodes_[id];
    if (node.shortest == kNever || node.kind == Kind::kCap || rest == kDead) return;
    if (node.is_lexeme) {
      threads.Add(self_.Intern({id, Cell::InLexeme{self_.BindLexeme(id).start, 0}, rest}));
    } else if (node.kind == Kind::kScan) {
      threads.Add(self_.InScan({Frame::kScan, id, rest}, {}));
    } else if (node.kind == Kind::kTokens) {
      threads.Add(self_.Intern({Frame::kTokens, id, rest}));
    } else if (node.kind == Kind::kChars || node.kind == Kind::kText) {
      if (!node.IsNullable()) threads.Add(self_.Push(id, rest));
    } else {
      self_.usage_.Spend(1);
      waiting_.Add({node.rank, id, rest});
      std::push_heap(waiting_.begin(), waiting_.end());
    }
  }

  void Descend(NodeId id, StateId rest) {
    const Node& node = nodes_[id];
    if (node.kind == Kind::kMembers) {
      BeginItems(id, self_.NoProgress(id), rest);
    } else if (node.kind == Kind::kBoth) {
      const StateId left = self_.Start(node.first), right = self_.Start(node.second);
      threads.Add(self_.Intern({id, Cell::Both{left, right}, rest}));
    } else if (node.cycle < 0) {
      BeginParts(id, rest);
    } else {
      // Left recursion is parsed from the bottom up. The text starts in some node of the cycle,
      // with a part from outside it. A kClimb frame then leads up from that node to this one.
      rest = WithoutClimbsFrom(id, rest);
      if (self_.table_.CapOf(node)) rest = self_.Push(node.second, rest);  // It counts from here.
      for (const NodeId member : self_.table_.cycles[node.cycle]) {
        BeginParts(member, self_.Intern({id, Cell::Climb{member}, rest}));
      }
    }
  }

  // In `e ::= e "+" e`, the second operand can take every further `"+" e` itself. So the frame that
  // offers those again after it is dropped, and a long sum has one parse and not one for each
  // split.
  StateId WithoutClimbsFrom(NodeId goal, StateId rest) {
    States stacks;
    self_.AppendStacks(rest, stacks);
    for (StateId& stack : stacks) {
      const Cell cell = self_.CellOf(stack);
      if (cell.frame == Frame::kClimb && cell.node == goal && IsAsGoodAs(cell.climb.from, goal)) {
        stack = cell.rest;
      }
    }
    return self_.Union(stacks);
  }

  // Whether the only way up from a node of the cycle is to be the goal, as one of its options.
  bool IsAsGoodAs(NodeId from, NodeId goal) {
    if (from == goal) return true;
    bool is_only_option = nodes_[goal].kind == Kind::kChoice;
    for (const NodeId parent : self_.table_.cycles[nodes_[goal].cycle]) {
      self_.usage_.Spend(1);
      ForEachLeading(parent,
                     [&](NodeId part, auto) { is_only_option &= part != from || parent == goal; });
    }
    return is_only_option;
  }

  // Those parts that are not in the node's own cycle.
  void BeginParts(NodeId id, StateId rest) {
    const Node& node = nodes_[id];
    if (node.kind == Kind::kChoice && self_.table_.ChoiceOf(id).literals > 0) {
      threads.Add(self_.Intern({Frame::kPrefix, id, 0, rest}));
    }
    ForEachLeading(id, [&](NodeId part, auto after) {
      if (node.cycle < 0 || nodes_[part].cycle != node.cycle) Begin(part, after(rest));
    });
  }

  void Climb(Cell cell) {
    for (const NodeId parent : self_.table_.cycles[nodes_[cell.node].cycle]) {
      self_.usage_.Spend(1);
      ForEachLeading(parent, [&](NodeId part, auto after) {
        if (part != cell.climb.from) return;
        stacks_.Add(after(self_.Intern({cell.node, Cell::Climb{parent}, cell.rest})));
      });
    }
  }

  // Calls `visit(part, after)` for each part that the node can begin with, but for sorted literals.
  // `after(rest)` puts on a stack what is left of the node behind that part.
  template <typename Visitor>
  void ForEachLeading(NodeId id, Visitor visit) {
    const Node& node = nodes_[id];
    const auto nothing = [](StateId rest) { return rest; };
    if (node.kind == Kind::kSequence) {
      visit(node.first, [&](StateId rest) { return self_.Push(node.second, rest); });
      if (nodes_[node.first].IsNullable()) visit(node.second, nothing);
    } else if (node.kind == Kind::kRepeat) {
      visit(node.first,
            [&](StateId rest) { return self_.NextRound(id, node.low, node.high, rest); });
    } else if (node.kind == Kind::kChoice) {
      const Choice& choice = self_.table_.ChoiceOf(id);
      for (size_t i = choice.literals; i < choice.options.size(); ++i) {
        visit(choice.options[i].node, nothing);
      }
    }
  }

  void BeginItems(NodeId members, int32_t progress, StateId rest) {
    const Choice& choice = self_.table_.ChoiceOf(members);
    if (self_.HasAvailable(members, progress, 0, choice.literals)) {
      threads.Add(self_.Intern({Frame::kPrefix, members, progress, rest}));
    }
    for (size_t i = choice.literals; i < choice.options.size(); ++i) {
      const Option& item = choice.options[i];
      if (!self_.IsAvailable(members, progress, item)) continue;
      if (nodes_[item.node].kind == Kind::kUnique) {
        Cell unique(Frame::kUnique, members, progress, rest);
        unique.options.unique_item = self_.records_.Add(self_.NewUniqueItem(members, item));
        threads.Add(self_.Intern(unique));
      } else {
        Begin(item.node, self_.AfterItem(members, progress, item, rest));
      }
    }
  }

  const std::vector<Option>& Options(NodeId id) const { return self_.table_.ChoiceOf(id).options; }

  Automaton& self_;
  const std::vector<Node>& nodes_;
  const uint32_t visit_;
  States stacks_;
  SmallVector<Waiting> waiting_;
};

State& Automaton::Expand(StateId id) {
  Expansion expansion(*this);
  expansion.Run(id);
  State state{};
  state.is_accepting = expansion.is_accepting;
  for (const StateId thread : expansion.threads) {
    const Cell cell = CellOf(thread);
    state.first |= FirstBytes(cell);
    state.reads_tokens |= cell.frame == Frame::kTokens;
    if (cell.frame == Frame::kUnique) {
      const UniqueItem item = UniqueItemOf(cell);
      state.knows_value |= item.phase == ValueReader::kString &&
                           item.text != UniqueItem::kForgotten &&
                           LexemeOf(cell, item).HasPlentyOfStrings();
    }
  }
  usage_.Spend(4 + expansion.threads.size());
  State* kept = arena_.New<State>();
  state.thread_count = expansion.threads.size();
  StateId* threads = arena_.New<StateId>(state.thread_count);
  std::copy(expansion.threads.begin(), expansion.threads.end(), threads);
  state.threads = threads;
  cells_[id].state = kept;
  return *kept = state;
}

ByteSet Automaton::FirstBytes(Cell thread) {
  const Node& node = table_.nodes[thread.node];
  switch (thread.frame) {
    case Frame::kText:
      return ByteSet::Of(static_cast<uint8_t>(table_.text[thread.text.offset]));
    case Frame::kChars:
      return table_.classes[node.index].first();
    case Frame::kPartial:
      if (thread.partial.bits == PartialCharacter::kAnyEnding) return Characters::Continuations();
      return table_.classes[node.index].NextBytes(thread.partial);
    case Frame::kPrefix: {
      const std::vector<Prefix>& prefixes = table_.choices[node.index].prefixes;
      ByteSet bytes;
      for (int32_t i = 0; i < prefixes[thread.options.prefix].children; ++i) {
        const Prefix& child = prefixes[prefixes[thread.options.prefix].child + i];
        if (HasAvailable(thread.node, thread.options.progress, child.begin, child.end))
          bytes.Add(child.byte);
      }
      return bytes;
    }
    case Frame::kLexeme:
      return LexemeOf(thread.node).automaton.Open(thread.lexeme.state).first;
    case Frame::kBoth:
      return Open(thread.both.left).first & Open(thread.both.right).first;
    case Frame::kScan:
      usage_.Spend(16);
      return ScannerOf(thread).FirstBytes(ScanOf(thread));
    case Frame::kUnique: {
      const UniqueItem item = UniqueItemOf(thread);
      return LexemeOf(thread, item).automaton.Open(item.state).first;
    }
    default:
      return {};
  }
}

}  // namespace grammar_guard
