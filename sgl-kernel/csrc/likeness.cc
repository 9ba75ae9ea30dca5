#include "likeness.h"

#include <algorithm>

namespace grammar_guard {
namespace {

// Past these, finding a likeness would cost more than the mask that it may save.
constexpr size_t kMaxStacks = 8, kMaxItemNodes = 128, kMaxItemBytes = 4096;
constexpr int64_t kMaxWork = 1 << 13;

constexpr int64_t kEntryBytes = 80;
constexpr int32_t kShape = -1;

void Append(std::string& text, int32_t number) {
  text.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void Append(std::string& text, const std::string& part) {
  Append(text, part.size());
  text += part;
}

}  // namespace

template <typename Make>
const std::string& Likenesses::Cached(int32_t kind, int32_t number, Make make) {
  const int64_t key = kind * (int64_t{1} << 32) + number;
  auto part = parts_.find(key);
  if (part == parts_.end()) {
    part = parts_.emplace(key, make()).first;
    bytes_ += kEntryBytes + part->second.capacity();
  }
  return part->second;
}

std::string Likenesses::Of(int32_t state) {
  // The automaton cannot tell whether the two sides of an intersection will ever agree.
  if (grammar_.has_both()) return {};
  const std::vector<Automaton::Frame> tops = automaton_.Tops(state);
  const auto repeats = [&](auto top) { return grammar_[top.node].kind == Kind::kRepeat; };
  if (tops.size() > kMaxStacks || !std::all_of(tops.begin(), tops.end(), repeats)) return {};
  work_ = 0;
  std::vector<std::string> parts;
  for (const Automaton::Frame& top : tops) {
    parts.push_back(OfFrame(top));
    if (parts.back().empty()) return {};
  }
  std::sort(parts.begin(), parts.end());
  std::string likeness;
  for (const std::string& part : parts) Append(likeness, part);
  return likeness;
}

std::string Likenesses::OfFrame(Automaton::Frame top) {
  const Node& node = grammar_[top.node];
  const int32_t item = node.args[0], low = node.args[1], high = node.args[2];
  const std::string& shape = Cached(kShape, item, [&] { return Shape(item); });
  if (shape.empty()) return {};
  int32_t kind = 0;
  while (!suffixes_[kind].Covers(node.alphabet)) ++kind;
  const std::string& exits =
      Cached(kind, top.below, [&] { return Exits(top.below, suffixes_[kind]); });
  if (exits.empty()) return {};

  // As in Automaton::LowestEquivalent, a bound beyond every token's reach does not show.
  const int32_t reach = tokens_.Reach(node.alphabet, work_);
  std::string text;
  Append(text, std::clamp(low - top.count, 0, reach + 1));
  Append(text, high == kUnbounded ? reach : std::min(high - top.count, reach));
  Append(text, shape);
  return text + exits;
}

// The node and those under it, numbered in the order in which they are met.
std::string Likenesses::Shape(int32_t root) const {
  if (grammar_[root].has_ref) return {};
  std::string text;
  std::vector<int32_t> met{root};
  for (size_t i = 0; i < met.size(); ++i) {
    const Node& node = grammar_[met[i]];
    Append(text, static_cast<int32_t>(node.kind));
    for (int64_t arg = 0; arg < ArgumentCount(node.kind, node.args[0]); ++arg) {
      if (met.size() > kMaxItemNodes || text.size() > kMaxItemBytes) return {};
      int32_t value = node.args[arg];
      if (node.kind == Kind::kPair || node.kind == (arg == 0 ? Kind::kRepeat : Kind::kAlt)) {
        const size_t place = std::find(met.begin(), met.end(), value) - met.begin();
        if (place == met.size()) met.push_back(value);
        value = place;
      }
      Append(text, value);
    }
  }
  return text;
}

// Whether the stack may end here, then a bit for each suffix that it may start with.
std::string Likenesses::Exits(int32_t stack, const Suffixes& suffixes) {
  const auto [first, nullable] = automaton_.Beginning(stack);
  if (first.all()) return {};  // There is recursion in front, so `nullable` is only a guess.
  std::string text(1, nullable);
  std::vector<int32_t> states{automaton_.StateOf(stack)};  // After each byte of the last suffix.
  for (int byte = 0; byte < 256; ++byte) {
    if (!first[byte]) continue;
    const Suffixes::List* list = suffixes.StartingWith(byte);
    if (list == nullptr) return {};
    std::string bits((list->size() + 7) / 8, 0);
    for (size_t i = 0; i < list->size(); ++i) {
      const auto& [suffix, shared] = (*list)[i];
      if (shared >= states.size()) continue;  // It has the bytes at which the last one died.
      states.resize(shared + 1);
      while (states.size() <= suffix.size()) {
        const int32_t next = automaton_.Step(states.back(), suffix.substr(states.size() - 1, 1));
        work_ += automaton_.work();
        if (next == Automaton::kGaveUp || work_ > kMaxWork) return {};
        if (next == Automaton::kDead) break;
        states.push_back(next);
      }
      if (states.size() > suffix.size()) bits[i / 8] |= 1 << (i % 8);
    }
    text += static_cast<char>(byte);
    text += bits;
  }
  return text;
}

}  // namespace grammar_guard
