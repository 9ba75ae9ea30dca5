#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace grammar_guard {

// Tokens by their bytes. Node 0 is the root, and a node's children lie side by side.
class Trie {
 public:
  struct Entry {
    std::string_view bytes;
    int32_t token;
  };
  struct Node {
    int32_t child;   // The first.
    int32_t tokens;  // The token that ends here, or where several begin in `shared_`.
    uint32_t children : 9, token_count : 23;
  };

  Trie() : Trie(std::vector<Entry>()) {}
  explicit Trie(std::vector<Entry> entries);

  // No other trie has had it, so it can key results that outlive the trie.
  uint64_t id() const { return id_; }
  const Node& operator[](int32_t node) const { return nodes_[node]; }
  uint8_t ByteOf(int32_t node) const { return bytes_[node]; }

  // 0 if there is none.
  int32_t Child(int32_t node, int byte) const {
    const Node& parent = nodes_[node];
    if (parent.children == 256) return parent.child + byte;
    if (parent.children <= 4) {
      for (int32_t child = parent.child; child < parent.child + parent.children; ++child) {
        if (bytes_[child] == byte) return child;
      }
      return 0;
    }
    const void* found = std::memchr(bytes_.data() + parent.child, byte, parent.children);
    return found ? static_cast<const uint8_t*>(found) - bytes_.data() : 0;
  }

  // The highest of the tokens that end at the node, or -1.
  int32_t LastTokenAt(int32_t node) const {
    const Node& own = nodes_[node];
    if (own.token_count <= 1) return own.token_count == 1 ? own.tokens : -1;
    return shared_[own.tokens + own.token_count - 1];
  }

  void AppendTokensAt(int32_t node, std::vector<int32_t>& out) const {
    const Node& own = nodes_[node];
    if (own.token_count == 1) {
      out.push_back(own.tokens);
    } else if (own.token_count > 1) {
      const int32_t* first = shared_.data() + own.tokens;
      out.insert(out.end(), first, first + own.token_count);
    }
  }

  // Those at the node and below it. It gives up, and returns false, once `out` has over `most`.
  bool AppendTokensUnder(int32_t node, std::vector<int32_t>& out, size_t most = SIZE_MAX) const;

  int64_t SizeInBytes() const { return nodes_.size() * (sizeof(Node) + 1) + 4 * shared_.size(); }

 private:
  void Build(int32_t node, const Entry* begin, const Entry* end, size_t depth);

  uint64_t id_;
  std::vector<Node> nodes_;
  std::vector<uint8_t> bytes_;
  std::vector<int32_t> shared_;
};

// A trie in preorder, for a walk that visits most of it and so is better off without recursion.
struct FlatNode {
  int32_t node;
  int32_t token;  // -1 for none. Each further token of a node has an entry of its own.
  int32_t end;    // The index after its last descendant.
  uint16_t depth;
  uint8_t byte;
  bool is_repeat;  // It is one of those further entries.
};
std::vector<FlatNode> Flatten(const Trie& trie);

}  // namespace grammar_guard
