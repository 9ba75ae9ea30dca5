// Reads and writes the table's format.
#include "grammar/table.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "base/check.h"
#include "base/limits.h"

namespace grammar_guard {
namespace {

constexpr size_t kMostNodes = (1 << 23) - 2;  // A stack cell holds a node's number in 24 bits.

class Parser {
 public:
  Parser(std::string_view data, std::optional<std::string_view> prompt)
      : words_(data), prompt_(prompt) {
    const int64_t count = Word();
    Check(count >= 0 && 4 * count <= static_cast<int64_t>(words_.size()), "the table is cut short");
    table_.text = words_.substr(4 * count);
    words_ = words_.substr(0, 4 * count);
  }

  Table Parse() {
    table_.root = Word();
    while (!words_.empty()) rows_.push_back(Row());
    table_.root = NodeOfRow(table_.root);
    for (Node& node : table_.nodes) {
      if (node.kind == Kind::kRef) node.first = NodeOfRow(node.first);
    }
    return std::move(table_);
  }

 private:
  int32_t Word() {
    Check(words_.size() >= 4, "the table is cut short");
    int32_t word;
    std::memcpy(&word, words_.data(), 4);
    words_.remove_prefix(4);
    return word;
  }

  int32_t Count() {
    const int32_t count = Word();
    Check(count >= 0 && static_cast<size_t>(count) <= words_.size() / 4, "a row has a bad count");
    return count;
  }

  NodeId NodeOfRow(int32_t row, bool may_be_unique = false) const {
    Check(row >= 0 && static_cast<size_t>(row) < rows_.size(), "a row names a missing node");
    Check(may_be_unique || table_.nodes[rows_[row]].kind != Kind::kUnique,
          "a unique value is not an item of members");
    return rows_[row];
  }
  NodeId Child() { return NodeOfRow(Word()); }

  std::vector<NodeId> Children() {
    std::vector<NodeId> children(Count());
    for (NodeId& child : children) child = Child();
    return children;
  }

  void ReadText(Node& node) {
    const int64_t offset = Word(), length = Word();
    const int64_t size = std::min<size_t>(table_.text.size(), kFar);
    Check(offset >= 0 && length >= 0 && offset + length <= size, "a text lies outside the table");
    node.low = offset;
    node.high = offset + length;
  }

  void ReadCounts(Node& node) {
    node.low = Word();
    node.high = Word();
    Check(node.low >= 0 && node.low < INT32_MAX && (node.high == kNoBound || node.high >= node.low),
          "a count is bad");
  }

  NodeId Add(const Node& node) {
    Check(table_.nodes.size() < kMostNodes, "the table has too many nodes");
    table_.nodes.push_back(node);
    return table_.nodes.size() - 1;
  }

  NodeId Pair(Kind kind, NodeId first, NodeId second) {
    Node node{kind};
    node.first = first;
    node.second = second;
    return Add(node);
  }

  NodeId Sequence(NodeId first, NodeId second) {
    // Brings a leading literal to the top, where a choice can sort its options by it.
    const Node head = table_.nodes[first];
    if (head.kind == Kind::kSequence && table_.nodes[head.first].kind == Kind::kText) {
      return Pair(Kind::kSequence, head.first, Pair(Kind::kSequence, head.second, second));
    }
    return Pair(Kind::kSequence, first, second);
  }

  NodeId Row() {
    const int32_t kind = Word();
    Check(kind >= 0 && kind <= static_cast<int>(Kind::kScan), "a row has an unknown kind");
    Node node{static_cast<Kind>(kind)};
    switch (node.kind) {
      case Kind::kText:
        ReadText(node);
        break;
      case Kind::kChars: {
        Characters::Ranges ranges(Count());
        for (auto& [low, high] : ranges) low = Word(), high = Word();
        node.index = table_.classes.size();
        table_.classes.emplace_back(std::move(ranges));
        break;
      }
      case Kind::kTokens: {
        node.index = table_.token_sets.size();
        TokenSet& set = table_.token_sets.emplace_back(TokenSet{Word() != 0, {}});
        for (int32_t count = Count(); count > 0; --count) set.ids.push_back(Word());
        std::sort(set.ids.begin(), set.ids.end());
        break;
      }
      case Kind::kSequence:
      case Kind::kBoth: {
        const std::vector<NodeId> items = Children();
        Check(!items.empty(), "a sequence or an intersection has no item");
        NodeId rest = items.back();
        for (auto item = items.rbegin() + 1; item != items.rend(); ++item) {
          rest = node.kind == Kind::kBoth ? Pair(node.kind, *item, rest) : Sequence(*item, rest);
        }
        return rest;
      }
      case Kind::kChoice: {
        node.index = table_.choices.size();
        Choice& choice = table_.choices.emplace_back();
        for (const NodeId option : Children()) choice.options.push_back({option});
        break;
      }
      case Kind::kRepeat:
        node.first = Child();
        ReadCounts(node);
        if (node.high == 0) node = Node{Kind::kText};
        break;
      case Kind::kRef:
        node.first = Word();
        break;
      case Kind::kMembers:
        ReadMembers(node);
        break;
      case Kind::kUnique:
        node.first = Child();
        node.second = Child();
        break;
      case Kind::kScan:
        ReadScanner(node);
        break;
      case Kind::kCap: {
        const NodeId item = Child();
        node.high = Word();
        Check(node.high >= 0, "a cap is bad");
        table_.has_caps = true;
        return Pair(Kind::kSequence, item, Add(node));
      }
    }
    return Add(node);
  }

  void ReadMembers(Node& node) {
    node.first = Child();
    ReadCounts(node);
    Check(node.low >= 1, "members may be empty");
    node.index = table_.choices.size();
    Choice& choice = table_.choices.emplace_back();
    for (int32_t count = Count(); count > 0; --count) {
      const int32_t role = Word();
      Check(role >= 0 && role <= static_cast<int>(Role::kTrailing), "an item has an unknown role");
      choice.options.push_back({NodeOfRow(Word(), true), static_cast<Role>(role)});
    }
    for (int32_t count = Count(); count > 0; --count) {
      Node text{Kind::kText};
      ReadText(text);
      choice.taken.push_back(table_.text.substr(text.low, text.high - text.low));
    }
  }

  void ReadScanner(Node& node) {
    node.index = table_.scanners.size();
    Scanner& scanner = table_.scanners.emplace_back();
    scanner.is_json = Word() != 0;
    ReadCounts(node);
    scanner.low = node.low = std::min(node.low, kFar);
    scanner.high = node.high;
    const int32_t source = Word();
    Check(source >= 0 && source <= int32_t(Scanner::Source::kChunks), "a scanner has a bad source");
    scanner.kind = Scanner::Source(source);
    const std::string_view chunks = ReadSpan(scanner.chunk_text);
    const std::string_view phrases = ReadSpan(scanner.phrase_text);
    if (!phrases.empty()) scanner.phrases = IndexOf(phrases_, phrases);
    if (scanner.kind == Scanner::Source::kChunks) {
      const bool is_free = node.low == 0 && node.high == kNoBound && phrases.empty();
      Check(is_free && !chunks.empty() && uint8_t(chunks.back()) == Substrings::kSeam,
            "a scanner has bad chunks");
      scanner.source = IndexOf(sources_, chunks);
    } else if (scanner.kind == Scanner::Source::kPrompt && prompt_) {
      scanner.source = IndexOf(sources_, QuotableText(scanner.phrases.get()));
    }
  }

  // The prompt without the phrases, so that no quote begins where one would leave it too short.
  std::string_view QuotableText(const Phrases* phrases) {
    static_assert(uint8_t(Phrases::kSeparator) == Substrings::kWall);
    const auto [known, is_new] = clean_prompts_.try_emplace(phrases);
    std::optional<std::string>& clean = known->second;
    if (is_new && phrases && clean_prompts_.size() <= limits::kCleanPrompts) {
      clean = phrases->CleanStretches(*prompt_, spare_bytes_);
      if (clean == prompt_) clean.reset();
      if (clean) spare_bytes_ -= clean->size();
    }
    return clean ? std::string_view(*clean) : *prompt_;
  }

  std::string_view ReadSpan(Scanner::Span& span) {
    Node text{Kind::kText};
    ReadText(text);
    span = {text.low, text.high - text.low};
    return std::string_view(table_.text).substr(span.offset, span.length);
  }

  template <typename Index>
  using Indexes = std::map<std::pair<const char*, size_t>, std::shared_ptr<const Index>>;

  // Scanners of the same text share its index.
  template <typename Index>
  std::shared_ptr<const Index> IndexOf(Indexes<Index>& known, std::string_view text) {
    std::shared_ptr<const Index>& index = known[{text.data(), text.size()}];
    if (!index) table_.index_bytes += (index = std::make_shared<Index>(text))->SizeInBytes();
    return index;
  }

  std::string_view words_;
  const std::optional<std::string_view> prompt_;
  std::map<const Phrases*, std::optional<std::string>> clean_prompts_;
  size_t spare_bytes_ = prompt_ ? 2 * prompt_->size() + limits::kSpareCleanBytes : 0;
  Indexes<Substrings> sources_;
  Indexes<Phrases> phrases_;
  std::vector<NodeId> rows_;
  Table table_;
};

// A lexeme holds only texts, classes, sequences, choices, repeats, intersections and scanners.
class Extractor {
 public:
  explicit Extractor(const Table& table) : table_(table) {}

  std::string Write(NodeId root) {
    std::vector<NodeId> stack{root};
    while (!stack.empty()) {
      const NodeId id = stack.back();
      const size_t height = stack.size();
      if (!rows_.count(id)) {
        ForEachChild(id, [&](NodeId child) {
          if (!rows_.count(child)) stack.push_back(child);
        });
        if (stack.size() > height) continue;
        WriteRow(id, id == root);
      }
      stack.pop_back();
    }
    words_[0] = words_.size() - 1;
    words_[1] = rows_[root];
    return std::string(reinterpret_cast<const char*>(words_.data()), 4 * words_.size()) + text_;
  }

 private:
  template <typename Visit>
  void ForEachChild(NodeId id, Visit visit) const {
    const Node& node = table_.nodes[id];
    if (node.first != kNoNode) visit(node.first);
    if (node.second != kNoNode) visit(node.second);
    if (node.kind != Kind::kChoice) return;
    for (const Option& option : table_.ChoiceOf(id).options) visit(option.node);
  }

  void Put(std::initializer_list<int32_t> words) { words_.insert(words_.end(), words); }

  void WriteRow(NodeId id, bool is_root) {
    const Node& node = table_.nodes[id];
    Put({static_cast<int32_t>(node.kind)});
    if (node.kind == Kind::kText) {
      Put({static_cast<int32_t>(text_.size()), node.high - node.low});
      text_ += table_.TextOf(id);
    } else if (node.kind == Kind::kChars) {
      const Characters::Ranges& ranges = table_.classes[node.index].ranges();
      Put({static_cast<int32_t>(ranges.size())});
      for (const auto& [low, high] : ranges) Put({low, high});
    } else if (node.kind == Kind::kRepeat) {
      Put({rows_[node.first], is_root ? 0 : node.low, is_root ? kNoBound : node.high});
    } else if (node.kind == Kind::kScan) {
      const Scanner& scanner = table_.scanners[node.index];
      Put({scanner.is_json, node.low, node.high, int32_t(scanner.kind)});
      for (const auto [offset, length] : {scanner.chunk_text, scanner.phrase_text}) {
        Put({static_cast<int32_t>(text_.size()), length});
        text_.append(table_.text, offset, length);
      }
    } else {
      const size_t count = words_.size();
      Put({0});
      ForEachChild(id, [&](NodeId child) { Put({rows_[child]}); });
      words_[count] = words_.size() - count - 1;
    }
    rows_.emplace(id, rows_.size());
  }

  const Table& table_;
  std::unordered_map<NodeId, int32_t> rows_;
  std::vector<int32_t> words_{0, 0};
  std::string text_;
};

}  // namespace

Table Table::Load(std::string_view data, bool find_lexemes,
                  std::optional<std::string_view> prompt) {
  Table table = Parser(data, prompt).Parse();
  MarkLexemes(table, find_lexemes);
  table.MeasureLengths();
  SkipRefs(table);
  IndexChoices(table);
  RankNodes(table);
  return table;
}

std::string Table::Extract(NodeId lexeme) const { return Extractor(*this).Write(lexeme); }

int64_t Table::SizeInBytes() const {
  int64_t size = sizeof(Table) + nodes.size() * sizeof(Node) + text.size() + index_bytes;
  for (const Characters& each : classes) size += sizeof(each) + 8 * each.ranges().size();
  for (const TokenSet& each : token_sets) size += sizeof(each) + 4 * each.ids.size();
  for (const Choice& each : choices) {
    size += sizeof(each) + each.options.size() * sizeof(Option);
    size += each.prefixes.size() * sizeof(Prefix);
    for (const std::string& name : each.taken) size += sizeof(name) + name.size();
  }
  return size;
}

}  // namespace grammar_guard
