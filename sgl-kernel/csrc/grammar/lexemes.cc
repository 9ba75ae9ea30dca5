// Chooses the parts of a grammar that run as lexemes. The choice changes speed, not meaning.
#include <algorithm>

#include "base/check.h"
#include "base/limits.h"
#include "grammar/table.h"

namespace grammar_guard {
namespace {

constexpr int kLongestCharacter = 16;  // In bytes, as `\ud83d\ude00` is one character of a string.
constexpr int kFewRounds = 4;
constexpr int kManyBytes = 10;

struct Traits {
  bool is_closed =
      true;              // It has no recursion, no members, no token terminal, no cap and no quote.
  bool is_whole = true;  // It also calls no rule that is more than a character.
  bool is_broad = false;  // Many tokens can fall inside it.
  bool is_long = false;   // It holds a repeat of many rounds.
  bool is_split = false;  // It is a counted repeat between literals, which is a lexeme by itself.
  int32_t longest = 0;
  int both_depth = 0;

  void Include(const Traits& part) {
    is_closed &= part.is_closed;
    is_whole &= part.is_whole;
    is_broad |= part.is_broad;
    is_long |= part.is_long;
    longest = std::max(longest, part.longest);
    both_depth = std::max(both_depth, part.both_depth);
  }
};

bool IsCounted(const Node& node) {
  return node.kind == Kind::kRepeat && (node.low > kFewRounds || node.high > kFewRounds);
}

}  // namespace

void MarkLexemes(Table& table, bool find_lexemes) {
  std::vector<Traits> traits(table.nodes.size());
  for (size_t id = 0; id < traits.size(); ++id) {
    Node& node = table.nodes[id];
    Traits& own = traits[id];
    if (node.first >= static_cast<NodeId>(id) || node.kind == Kind::kTokens ||
        node.kind == Kind::kMembers || node.kind == Kind::kCap) {
      own.is_closed = own.is_whole = false;
      continue;
    }
    if (node.first != kNoNode) own.Include(traits[node.first]);
    if (node.second != kNoNode) own.Include(traits[node.second]);
    switch (node.kind) {
      case Kind::kText:
        own.longest = node.high - node.low;
        break;
      case Kind::kChars:
        own.longest = table.classes[node.index].longest();
        own.is_broad = table.classes[node.index].first().Count() >= kManyBytes;
        break;
      case Kind::kSequence: {
        const Node &first = table.nodes[node.first], &second = table.nodes[node.second];
        own.longest = AddLengths(traits[node.first].longest, traits[node.second].longest);
        own.is_split = first.kind == Kind::kText ? IsCounted(second) || traits[node.second].is_split
                                                 : IsCounted(first) && second.kind == Kind::kText;
        break;
      }
      case Kind::kChoice:
        for (const Option& option : table.ChoiceOf(id).options) own.Include(traits[option.node]);
        break;
      case Kind::kRepeat:
        own.longest = node.high == kNoBound ? kFar : RepeatLength(own.longest, node.high);
        own.is_long |= node.high == kNoBound || node.high > kFewRounds;
        own.is_broad |= own.is_long;
        break;
      case Kind::kBoth:
        Check(own.is_closed, "an intersection is not regular");
        Check(++own.both_depth <= limits::kIntersectionDepth, "intersections nest too deeply");
        own.is_whole = own.is_broad = table.has_both = true;
        break;
      case Kind::kRef:
        own.is_whole &= !own.is_long && own.longest <= kLongestCharacter;
        continue;
      case Kind::kScan:
        own.is_closed = table.scanners[node.index].kind != Scanner::Source::kPrompt;
        own.is_whole = false;
        own.longest = kFar;
        break;
      case Kind::kUnique:
        Check(traits[node.first].is_closed, "a unique value is not regular");
        own.is_closed = own.is_whole = false;
        table.has_unique = true;
        table.has_unique_items |= traits[node.second].is_closed && traits[node.second].longest == 0;
        break;
      default:
        break;
    }
    node.is_lexeme = find_lexemes && own.is_whole && own.is_broad && !own.is_split;
  }
}

}  // namespace grammar_guard
