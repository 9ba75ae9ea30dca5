#include "masks/closing.h"

#include "masks/new_values.h"

namespace grammar_guard {
namespace {

constexpr int kDeepestPlan = 500;  // Repeats and members inside each other.
constexpr int kEntryBytes = 96;

// It need not be the shortest, but it too goes on in the same way from any part of itself.
std::optional<std::string> EndingOf(const Scanner& scanner, Scan scan, Usage& usage) {
  std::string ending;
  while (!scanner.MayEnd(scan)) {
    usage.Spend(16);
    const ByteSet bytes = scanner.FirstBytes(scan), unescaped = bytes & ~ByteSet::Of('\\');
    if (bytes.IsEmpty()) return std::nullopt;
    ending += PreferredByte(unescaped.IsEmpty() ? bytes : unescaped);
    scanner.ForEachStep(scan, ending.back(), [&](const Scan& next) { scan = next; });
  }
  return ending;
}

}  // namespace

int32_t Completions::Need(StateId state) {
  const Usage::Doing doing(automaton_.usage(), Activity::kClosing);
  const Plan& plan = Finish(state, 0, 0);
  return plan.count > 0 && plan.ways->node == 0 ? plan.ways->tokens : kNever;
}

Completions::Plan& Completions::PlanOf(StateId state, int32_t node) {
  int32_t& number = plan_numbers_.Find(Mix(uint64_t(state) << 32 | node, 0), [&](int32_t other) {
    return plans_[other - 1].state == state && plans_[other - 1].node == node;
  });
  if (number == 0) {
    meter_.Add(sizeof(Plan));
    plans_.push_back({state, node});
    number = plans_.size();
  }
  return plans_[number - 1];
}

const Completions::Plan& Completions::Finish(StateId state, int32_t node, int depth) {
  Plan& whole = PlanOf(state, node);
  if (whole.is_spelt) return whole;
  if (depth > kDeepestPlan) automaton_.usage().Overspend();
  // Without recursion, since a stack may be as deep as its reply is long.
  struct Task {
    Plan* plan;
    std::optional<std::vector<Move>> moves;
  };
  for (std::vector<Task> tasks{{&whole, {}}}; !tasks.empty();) {
    Task task = std::move(tasks.back());
    tasks.pop_back();
    Plan& plan = *task.plan;
    if (plan.is_spelt) continue;
    automaton_.usage().Spend(3);
    if (!task.moves) {
      task.moves = Moves(plan.state, plan.node, depth);
      tasks.push_back(task);
      for (const Move& move : *task.moves) {
        for (const Spelling way : move.spellings) {
          tasks.push_back({&PlanOf(move.next, way.node), {}});
        }
      }
      continue;
    }
    Spellings all = plan.state == kEnd ? Spellings({plan.node, 0}) : Spellings();
    for (const Move& move : *task.moves) {
      for (const Spelling way : move.spellings) all.AddAll(PlanOf(move.next, way.node), way.tokens);
    }
    plan.ways = arena_.New<Spelling>(all.size());
    plan.count = std::copy(all.begin(), all.end(), plan.ways) - plan.ways;
    plan.is_spelt = true;
  }
  return whole;
}

Spellings Completions::Finish(StateId state, const Spellings& before, int depth) {
  Spellings after;
  for (const Spelling way : before) after.AddAll(Finish(state, way.node, depth + 1), way.tokens);
  return after;
}

std::vector<Completions::Move> Completions::Moves(StateId id, int32_t node, int depth) {
  if (id == kEnd || automaton_.Distance(id) >= kFar) return {};
  const Spellings here({node, 0});
  const Cell cell = automaton_.CellOf(id);
  SmallVector<StateId> stacks;
  if (cell.frame == Frame::kEither) {
    automaton_.AppendStacks(id, stacks);
  } else if (cell.frame == Frame::kClimb ||
             (cell.frame == Frame::kNode && table_.nodes[cell.node].cycle >= 0 &&
              !table_.nodes[cell.node].is_lexeme)) {
    // In left recursion, the way through the table may go round in a circle.
    const State& state = automaton_.Open(id);
    if (state.is_accepting) return {{here, kEnd}};
    for (const StateId thread : state) stacks.Add(thread);
  } else {
    return {FirstMove(id, here, depth)};
  }
  return ToNearest(stacks.begin(), stacks.end(), here);
}

// To all of them, where distances are only estimates.
std::vector<Completions::Move> Completions::ToNearest(const StateId* begin, const StateId* end,
                                                      const Spellings& here) {
  automaton_.usage().Spend((end - begin) / 4);
  int32_t least = kNever;
  for (const StateId* stack = begin; stack != end; ++stack) {
    least = std::min(least, automaton_.Distance(*stack));
  }
  const bool is_exact =
      !table_.has_unique && table_.scanners.empty() && (!table_.has_both || automaton_.lexemes_);
  std::vector<Move> moves;
  for (const StateId* stack = begin; stack != end; ++stack) {
    if (automaton_.Distance(*stack) == least || !is_exact) moves.push_back({here, *stack});
  }
  return moves;
}

Completions::Move Completions::FirstMove(StateId id, const Spellings& here, int depth) {
  Cell cell = automaton_.CellOf(id);
  const Node& node = table_.nodes[cell.node];
  const auto spell = [&](std::string_view text) {
    automaton_.usage().Spend(text.size());
    return here.Then(trie_, text);
  };
  const auto in_lexeme = [&](StateId state) -> Move {
    Lexeme& lexeme = automaton_.LexemeOf(cell.node);
    std::unique_ptr<Completions>& own = lexemes_[&lexeme];
    if (!own) own = std::make_unique<Completions>(lexeme.automaton, trie_, meter_);
    return {own->Finish(state, here, depth), cell.rest};
  };
  const auto in_scan = [&](const Scan& scan) -> Move {
    const auto ending = EndingOf(automaton_.ScannerOf(cell), scan, automaton_.usage());
    return ending ? Move{spell(*ending), cell.rest} : Move();
  };
  const auto by_id = [&]() -> Move {
    return {here.Whole() == kNever ? Spellings() : Spellings({0, here.Whole() + 1}), cell.rest};
  };
  switch (cell.frame) {
    case Frame::kText:
      return {spell(table_.TextOf(cell.node).substr(cell.text.offset - node.low)), cell.rest};
    case Frame::kCap:
      return {here, cell.rest};
    case Frame::kTokens:
      return by_id();
    case Frame::kLexeme:
      return in_lexeme(cell.lexeme.state);
    case Frame::kScan:
      return in_scan(automaton_.ScanOf(cell));
    case Frame::kRepeat:
      return {Rounds(node.first, cell.rounds.low, here, depth), cell.rest};
    case Frame::kItem:
      return BeginItem(cell, here);
    case Frame::kNext:
      return BetweenItems(cell, here, depth);
    case Frame::kPrefix: {
      const Prefix& prefix = table_.ChoiceOf(cell.node).prefixes[cell.options.prefix];
      const Option* option =
          automaton_.NearestOption(cell.node, cell.options.progress, prefix.longer, prefix.end)
              .option;
      if (!option) return {};
      return {spell(table_.TextOf(option->literal).substr(prefix.depth)),
              automaton_.Push(option->after, AfterItem(cell, *option))};
    }
    case Frame::kUnique: {
      const Option& item = table_.ChoiceOf(cell.node).options[automaton_.UniqueItemOf(cell).option];
      const std::optional<std::string> ending = NewEnding(automaton_.ReaderOf(cell));
      if (!ending) return {};
      return {spell(*ending),
              automaton_.Push(table_.nodes[item.node].second, AfterItem(cell, item))};
    }
    case Frame::kNode:
      break;
    default:
      return ByOneByte(id, here);
  }
  if (node.IsNullable()) return {here, cell.rest};
  if (node.is_lexeme) return in_lexeme(automaton_.BindLexeme(cell.node).start);
  switch (node.kind) {
    case Kind::kTokens:
      return by_id();
    case Kind::kScan:
      return in_scan({});
    case Kind::kSequence:
      return {here, automaton_.Push(node.first, automaton_.Push(node.second, cell.rest))};
    case Kind::kChoice: {
      const size_t count = table_.ChoiceOf(cell.node).options.size();
      const Option* option = automaton_.NearestOption(cell.node, 0, 0, count).option;
      return option ? Move{here, automaton_.Push(option->node, cell.rest)} : Move();
    }
    case Kind::kMembers:
      cell.options.progress = automaton_.NoProgress(cell.node);
      return BeginItem(cell, here);
    default:
      return ByOneByte(id, here);
  }
}

// For a character or an intersection, which only their states can spell out.
Completions::Move Completions::ByOneByte(StateId id, const Spellings& here) {
  Cell top = automaton_.CellOf(id);
  const StateId rest = std::exchange(top.rest, kEnd);
  const StateId alone = automaton_.Intern(top);
  if (automaton_.Open(alone).is_accepting) return {here, rest};
  const int32_t distance = automaton_.ExactDistance(alone);
  ByteSet bytes = distance < kFar ? automaton_.Open(alone).first : ByteSet();
  for (int byte; (byte = PreferredByte(bytes)) < 256; bytes &= ~automaton_.Alike(alone, byte)) {
    const StateId next = automaton_.Step(alone, byte);
    if (next == kDead || automaton_.ExactDistance(next) >= distance) continue;
    const char letter = byte;
    Cell after = automaton_.CellOf(next);
    after.rest = rest;
    return {here.Then(trie_, {&letter, 1}), next == kEnd ? rest : automaton_.Intern(after)};
  }
  return {};
}

// The spellings soon come round to what they were, but for their count of tokens. Whole turns of
// that cycle are then skipped, so that `minItems: 100000` takes a few rounds.
Spellings Completions::Rounds(NodeId body, int32_t count, Spellings spellings, int depth) {
  const StateId start = automaton_.Start(body);
  Spellings marked;
  int64_t tokens = 0, marked_tokens = 0;
  for (int64_t round = 1, marked_round = 0; round <= count; ++round) {
    automaton_.usage().Spend(spellings.size());
    const Spellings after = Finish(start, spellings, depth);
    if (after.size() == 0) return after;
    spellings = after.Plus(-after.Least());
    tokens += after.Least();
    if (spellings == marked) {
      const int64_t period = round - marked_round, turns = (count - round) / period;
      round += turns * period;
      tokens += turns * (tokens - marked_tokens);
      marked = Spellings();
    } else if ((round & (round - 1)) == 0) {
      marked = spellings;
      marked_round = round;
      marked_tokens = tokens;
    }
  }
  return spellings.Plus(tokens);
}

Completions::Move Completions::BeginItem(Cell members, const Spellings& here) {
  const size_t count = table_.ChoiceOf(members.node).options.size();
  const Option* item =
      automaton_.NearestOption(members.node, members.options.progress, 0, count).option;
  if (!item) return {};
  const Node& node = table_.nodes[item->node];
  const StateId after = AfterItem(members, *item);
  if (node.kind != Kind::kUnique) return {here, automaton_.Push(item->node, after)};
  return {AnyNewValue(members, *item, here), automaton_.Push(node.second, after)};
}

Completions::Move Completions::BetweenItems(Cell members, const Spellings& here, int depth) {
  if (automaton_.MayClose(members.node, members.options.progress)) return {here, members.rest};
  const Node& node = table_.nodes[members.node];
  const Choice& choice = table_.ChoiceOf(members.node);
  const Automaton::Progress progress = automaton_.ProgressOf(members.options.progress);
  const bool is_wide = choice.unordered > limits::kMembersClosedTogether;
  if (!is_wide || progress.count + progress.needed < node.low) {
    members.frame = Frame::kItem;
    members.options.progress = automaton_.WithUsedValues(automaton_, members.options.progress, 0);
    return {here, automaton_.Push(node.first, automaton_.Intern(members))};
  }
  // The same plan, without a state for each member: the first that may come next, again and again.
  automaton_.usage().Spend(choice.options.size() / 4);
  std::vector<const Option*> in_order(choice.in_order);
  for (const Option& item : choice.options) {
    if (item.role == Role::kOrdered) in_order[item.slot] = &item;
  }
  Leg whole{0, ShapeOf(here), 0};
  const auto add = [&](const Option& item) {
    const Leg leg = LegOf(node.first, item, whole.to, depth);
    whole = {0, leg.to, whole.tokens + leg.tokens};
  };
  int32_t slot = progress.slot;
  const auto add_in_order_before = [&](const Option* end) {
    for (; slot < choice.in_order && (!in_order[slot] || in_order[slot] < end); ++slot) {
      if (in_order[slot]) add(*in_order[slot]);
    }
  };
  for (const Option& item : choice.options) {
    if (item.role != Role::kRequired || automaton_.IsUsed(members.options.progress, item)) continue;
    add_in_order_before(&item);
    add(item);
  }
  add_in_order_before(choice.options.data() + choice.options.size());
  return {shapes_[whole.to].Plus(whole.tokens), members.rest};
}

int32_t Completions::ShapeOf(const Spellings& shape) {
  automaton_.usage().Spend(shapes_.size() / 8);
  const auto found = std::find(shapes_.begin(), shapes_.end(), shape);
  if (found != shapes_.end()) return found - shapes_.begin();
  meter_.Add(kEntryBytes);
  shapes_.push_back(shape);
  return shapes_.size() - 1;
}

Completions::Leg Completions::LegOf(NodeId separator, const Option& item, int32_t from, int depth) {
  for (const Leg& leg : legs_[&item]) {
    if (leg.from == from) return leg;
  }
  const StateId alone = automaton_.Push(separator, automaton_.Start(item.node));
  const Spellings after = Finish(alone, Spellings(shapes_[from]), depth);
  const Leg leg{from, ShapeOf(after.Plus(-after.Least())), after.Least()};
  meter_.Add(kEntryBytes);
  return legs_[&item].emplace_back(leg);
}

// With n values used, one of the first n + 1 is new.
Spellings Completions::AnyNewValue(Cell members, const Option& item, const Spellings& here) {
  const size_t wanted = automaton_.ProgressOf(members.options.progress).unique_count + 1;
  NewValues& own = new_values_[&item];
  if (own.values.size() < wanted && !own.are_all) {
    members.options.unique_item =
        automaton_.records_.Add(automaton_.NewUniqueItem(members.node, item));
    members.options.progress = automaton_.NoProgress(members.node);
    const size_t before = own.values.size();
    own.values = FirstNewValues(automaton_.ReaderOf(members), 2 * wanted);
    own.are_all = own.values.size() < 2 * wanted;
    meter_.Add((own.values.size() - before) * kEntryBytes);
  }
  const size_t count = std::min(wanted, own.values.size());
  if (count <= 1) return count == 0 ? Spellings() : here.Then(trie_, own.values[0]);
  std::vector<Spellings>& worst = own.worst[here.begin()->node];
  while (worst.size() < count) {
    const std::string& value = own.values[worst.size()];
    automaton_.usage().Spend(value.size());
    const Spellings next = here.Then(trie_, value);
    worst.push_back(worst.empty() ? next : next.OrWorse(worst.back()));
    meter_.Add(kEntryBytes);
  }
  return worst[count - 1];
}

StateId Completions::AfterItem(Cell members, const Option& item) {
  if (members.options.progress == 0) return members.rest;
  const int32_t progress =
      automaton_.ProgressAfter(members.node, members.options.progress, item, 0);
  return automaton_.Intern({Frame::kNext, members.node, progress, members.rest});
}

}  // namespace grammar_guard
