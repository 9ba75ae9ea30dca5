// Choices among literals, and the members of an object: which may come next, and what follows.
#include "automaton/automaton.h"

namespace grammar_guard {

namespace {

const Prefix* ChildOf(const Choice& choice, int32_t parent, int byte) {
  const Prefix* children = choice.prefixes.data() + choice.prefixes[parent].child;
  const Prefix* last = children + choice.prefixes[parent].children;
  const Prefix* child = std::find_if(children, last, [&](auto& each) { return each.byte == byte; });
  return child == last ? nullptr : child;
}

}  // namespace

int32_t Automaton::NoProgress(NodeId members) {
  if (const int32_t known = Recall(Known::kProgress, members); known >= 0) return known;
  const Choice& choice = table_.ChoiceOf(members);
  Progress progress{0, 0, 0, 0, choice.unordered, 0, values_.SetOfStrings(choice.taken)};
  for (const Option& item : choice.options) {
    if (!item.IsNeeded()) continue;
    ++progress.needed;
    progress.needed_bytes = AddLengths(progress.needed_bytes, table_.nodes[item.node].shortest);
  }
  std::vector<int32_t> words(Progress::kWords + (choice.unordered + 31) / 32);
  std::memcpy(words.data(), &progress, sizeof(progress));
  return Remember(Known::kProgress, members, 0, records_.Add(words.data(), words.size()));
}

int32_t Automaton::ProgressAfter(NodeId members, int32_t before, const Option& item,
                                 int32_t used_values) {
  const Node& node = table_.nodes[members];
  const Choice& choice = table_.ChoiceOf(members);
  SmallVector<int32_t> words;
  const int32_t count = Progress::kWords + (choice.unordered + 31) / 32;
  usage_.Spend(count / 8);
  for (int32_t i = 0; i < count; ++i) words.Add(records_[before][i]);
  Progress progress = records_.Get<Progress>(before);
  progress.used_values = used_values;
  progress.unique_count += table_.nodes[item.node].kind == Kind::kUnique;
  if (node.high != kNoBound || progress.count < node.low) ++progress.count;
  if (item.IsNeeded()) {
    --progress.needed;
    progress.needed_bytes = std::max(progress.needed_bytes - table_.nodes[item.node].shortest, 0);
  }
  if (item.IsInOrder()) {
    progress.slot = item.slot + 1;
  } else if (item.role == Role::kTrailing) {
    progress.slot = choice.in_order + 1;
  } else if (!item.Repeats()) {
    --progress.unused;
    words[Progress::kWords + (item.slot >> 5)] |= 1u << (item.slot & 31);
  }
  std::memcpy(words.begin(), &progress, sizeof(progress));
  return records_.Add(words.begin(), count);
}

int32_t Automaton::WithUsedValues(const Automaton& owner, int32_t number, int32_t used_values) {
  Progress progress = owner.ProgressOf(number);
  if (&owner == this && progress.used_values == used_values) return number;
  progress.used_values = used_values;
  std::vector<int32_t> words(owner.records_[number], owner.records_.End(number));
  std::memcpy(words.data(), &progress, sizeof(progress));
  return records_.Add(words.data(), words.size());
}

bool Automaton::IsUsed(int32_t number, const Option& item) const {
  return records_[number][Progress::kWords + (item.slot >> 5)] >> (item.slot & 31) & 1;
}

bool Automaton::MayClose(NodeId members, int32_t number) const {
  const Progress progress = records_.Get<Progress>(number);
  return progress.needed == 0 && progress.count >= table_.nodes[members].low;
}

bool Automaton::IsAvailable(NodeId id, int32_t number, const Option& item) {
  if (number == 0) return true;
  const Node& node = table_.nodes[id];
  const Choice& choice = table_.choices[node.index];
  const Progress progress = records_.Get<Progress>(number);
  int32_t ahead = choice.in_order - progress.slot;
  if (item.IsInOrder()) {
    if (item.slot < progress.slot || item.slot > choice.next_needed[progress.slot]) return false;
    ahead = choice.in_order - item.slot - 1;
  } else if (item.role == Role::kTrailing) {
    if (progress.needed > 0) return false;
  } else if (ahead < 0) {
    return false;
  } else if (!item.Repeats()) {
    if (IsUsed(number, item)) return false;
    --ahead;
  }
  // The bounds on the count have to stay within reach.
  const int64_t count = progress.count + int64_t{1};
  if (node.high != kNoBound && count + progress.needed - item.IsNeeded() > node.high) return false;
  if (!choice.has_repeats && count + ahead + progress.unused < node.low) return false;
  return table_.nodes[item.node].kind != Kind::kUnique || HasValuesLeft(number, item);
}

bool Automaton::HasAvailable(NodeId node, int32_t progress, int32_t begin, int32_t end) {
  const std::vector<Option>& options = table_.ChoiceOf(node).options;
  int32_t i = begin;
  while (i < end && !IsAvailable(node, progress, options[i])) ++i;
  usage_.Spend((i - begin) / 16);
  return i < end;
}

StateId Automaton::AfterItem(NodeId node, int32_t progress, const Option& option, StateId rest) {
  if (progress == 0) return rest;
  const int32_t after = ProgressAfter(node, progress, option, UsedValues(progress));
  return Intern({Frame::kNext, node, after, rest});
}

StateId Automaton::AfterLiteral(NodeId node, int32_t progress, const Option& option, StateId rest) {
  return Push(option.after, AfterItem(node, progress, option, rest));
}

StateId Automaton::RunPrefix(Cell thread, std::string_view& bytes) {
  const Choice& choice = table_.ChoiceOf(thread.node);
  for (; bytes.size() > 1; bytes.remove_prefix(1)) {
    const Prefix* child =
        ChildOf(choice, thread.options.prefix, static_cast<uint8_t>(bytes.front()));
    if (!child) return kDead;
    if (child->children == 0 || child->longer > child->begin) break;
    thread.options.prefix = child - choice.prefixes.data();
  }
  States next;
  StepPrefix(thread, static_cast<uint8_t>(bytes.front()), next);
  bytes.remove_prefix(1);
  return Union(next);
}

void Automaton::StepPrefix(Cell thread, int byte, States& next) {
  const Choice& choice = table_.ChoiceOf(thread.node);
  const Prefix* child = ChildOf(choice, thread.options.prefix, byte);
  if (!child) return;
  const int32_t whole = child->children == 0 ? child->end : child->longer;
  for (int32_t i = child->begin; i < whole; ++i) {
    const Option& option = choice.options[i];
    if (!IsAvailable(thread.node, thread.options.progress, option)) continue;
    const StateId rest = AfterLiteral(thread.node, thread.options.progress, option, thread.rest);
    next.Add(TextFrom(option.literal, table_.nodes[option.literal].low + child->depth, rest));
  }
  if (HasAvailable(thread.node, thread.options.progress, whole, child->end)) {
    thread.options.prefix = child - choice.prefixes.data();
    next.Add(Intern(thread));
  }
}

// The shortest rest of the members, after the progress and then the item, if there is one.
int32_t Automaton::DistanceAfter(NodeId members, int32_t number, const Option* item) {
  const Node& node = table_.nodes[members];
  const Choice& choice = table_.ChoiceOf(members);
  Progress progress = records_.Get<Progress>(number);
  if (item && item->IsNeeded()) {
    --progress.needed;
    progress.needed_bytes = std::max(progress.needed_bytes - table_.nodes[item->node].shortest, 0);
  }
  int64_t missing = int64_t{node.low} - progress.count - (item != nullptr) - progress.needed;
  const int32_t separators = RepeatLength(table_.nodes[node.first].shortest,
                                          progress.needed + std::max<int64_t>(missing, 0));
  int32_t length = AddLengths(progress.needed_bytes, separators);
  if (missing <= 0) return length;

  // The count is still too low: the cheapest of the other items fill it up.
  if (item && item->IsInOrder()) progress.slot = item->slot + 1;
  if (item && item->role == Role::kTrailing) progress.slot = choice.in_order + 1;
  usage_.Spend(choice.options.size() / 4);
  SmallVector<std::pair<int32_t, bool>> spare;
  for (const Option& other : choice.options) {
    if (other.IsNeeded() || (&other == item && !other.Repeats())) continue;
    const bool is_past = other.IsInOrder()
                             ? other.slot < progress.slot
                             : progress.slot > choice.in_order && other.role != Role::kTrailing;
    if (is_past) continue;
    if (other.role == Role::kOptional && IsUsed(number, other)) {
      continue;
    }
    spare.Add({table_.nodes[other.node].shortest, other.Repeats()});
  }
  std::sort(spare.begin(), spare.end());
  for (const auto& [own, repeats] : spare) {
    const int64_t count = repeats ? missing : 1;
    length = AddLengths(length, RepeatLength(own, count));
    if ((missing -= count) == 0) return length;
  }
  return kNever;
}

// The first option with the shortest way through it, from its start, and through what follows it.
Automaton::Nearest Automaton::NearestOption(NodeId node, int32_t progress, int32_t begin,
                                            int32_t end) {
  const std::vector<Option>& options = table_.ChoiceOf(node).options;
  usage_.Spend((end - begin) / 16);
  Nearest nearest{nullptr, kNever};
  for (int32_t i = begin; i < end; ++i) {
    const int32_t own = table_.nodes[options[i].node].shortest;
    if (own >= nearest.distance || !IsAvailable(node, progress, options[i])) continue;
    const int32_t after = progress == 0 ? 0 : DistanceAfter(node, progress, &options[i]);
    if (AddLengths(own, after) < nearest.distance) nearest = {&options[i], AddLengths(own, after)};
  }
  return nearest;
}

}  // namespace grammar_guard
