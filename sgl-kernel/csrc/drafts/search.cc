#include "drafts/search.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "drafts/markers.h"
#include "drafts/priors.h"

namespace grammar_guard {
namespace {

constexpr int kPathsPerDraft = 6;
constexpr float kLeastChance = 0.02;  // Of a path that is followed, and of a draft.

// A *path* is a text that the reply may go on with. Its last piece is *open*, since more text could
// change how it is spelt; the tokens of the others are in the tree, and have the path's chance.
struct DraftPath {
  Cursor cursor;
  std::string text;  // From a little before the root.
  size_t open;       // Where the open piece begins.
  int32_t node;      // Of the last token before it.
};

// A path and one more guess, waiting for its turn.
struct DraftBranch {
  float chance;
  int32_t path;
  std::string guess;
  int32_t node;  // If the guess closes the path's open piece, that of its last token. Otherwise -1.

  bool operator<(const DraftBranch& other) const { return chance < other.chance; }
};

class TreeSearch {
 public:
  TreeSearch(Guesser& guesser, const Speller& speller, int count)
      : guesser_(guesser), speller_(speller), count_(count) {}

  void Run(const SearchStart& start) {
    paths_.push_back({start.cursor, start.before, start.before.size(), 0});
    guesser_.GuessAt(start.cursor, start.before, guesses_);
    WeighByLastTokens(start.LastTwoTokens());
    Fork(1);
    for (int left = kPathsPerDraft * count_; left > 0 && !branches_.empty(); --left) {
      DraftBranch branch = branches_.top();
      branches_.pop();
      if (!CouldMatter(branch.chance)) break;
      Follow(branch);
    }
  }

  std::vector<Draft> Best(bool as_chain) {
    std::vector<Draft> drafts;
    nodes_[0].number = 0;
    while (static_cast<int>(drafts.size()) < count_) {
      TreeNode* best = nullptr;
      for (TreeNode& node : nodes_) {
        if (node.number >= 0 || node.chance < (best ? best->chance : kLeastChance)) continue;
        const int parent = nodes_[node.parent].number;
        if (as_chain ? parent == static_cast<int>(drafts.size()) : parent >= 0) best = &node;
      }
      if (!best) break;
      drafts.push_back({best->token, nodes_[best->parent].number, std::min(best->chance, 1.f)});
      best->number = drafts.size();
    }
    return drafts;
  }

 private:
  struct TreeNode {
    int32_t token = -1, parent = -1, depth = 0;
    float chance = 0;
    int32_t number = -1;  // Among the drafts, once it is chosen.
  };

  // Had the reply gone on with `,` after `"`, the model would have written `",` as one token.
  void WeighByLastTokens(std::string_view last) {
    float lost = 0;
    for (Guess& guess : guesses_) {
      // How blanks are spelt depends on their having something after them.
      const std::string text =
          std::string(last) + guess.text + (IsBlank(guess.text.back()) ? "\"" : "");
      if (speller_.BreaksAt(text, last.size())) continue;
      lost += guess.chance * (1 - priors::kUnusualSpelling);
      guess.chance *= priors::kUnusualSpelling;
    }
    for (Guess& guess : guesses_) guess.chance /= 1 - lost;
  }

  // With a margin, since several paths may add up in one token.
  bool CouldMatter(float chance) const {
    const auto is_likelier = [&](const TreeNode& node) { return node.chance > 1.5 * chance; };
    return std::count_if(nodes_.begin(), nodes_.end(), is_likelier) < count_;
  }

  void Follow(DraftBranch& branch) {
    DraftPath path = paths_[branch.path];
    if (!guesser_.Take(path.cursor, branch.guess)) return;
    if (branch.node >= 0) {
      path.node = branch.node;
      path.open = path.text.size();
    }
    path.text += branch.guess;
    while (true) {
      const std::string_view rest = std::string_view(path.text).substr(path.open);
      const size_t piece = speller_.FirstPiece(rest);
      if (piece == rest.size()) break;
      path.node = Credit(path.node, rest.substr(0, piece), branch.chance);
      if (path.node < 0) return;
      path.open += piece;
    }
    guesses_.clear();
    guesser_.GuessAt(path.cursor, path.text, guesses_);
    paths_.push_back(std::move(path));
    Fork(branch.chance);
  }

  // Turns the guesses after the last path into branches.
  void Fork(float chance) {
    const DraftPath& path = paths_.back();
    const std::string open = path.text.substr(path.open);
    const auto closes = [&](const Guess& guess) {
      return open.empty() || speller_.FirstPiece(open + guess.text) == open.size();
    };
    float unknown = 1, closing = 0;
    for (const Guess& guess : guesses_) {
      unknown -= guess.chance;
      if (closes(guess)) closing += guess.chance;
    }
    const bool is_whole = (!open.empty() && open[0] == kCodeStart) || guesser_.IsAtEnd(path.cursor);
    closing += unknown * (is_whole ? 1 : priors::kNewToken);
    const int32_t closed = closing > kLeastChance ? Credit(path.node, open, chance * closing) : -1;
    for (Guess& guess : guesses_) {
      const bool is_closing = closes(guess);
      if (chance * guess.chance < kLeastChance || (is_closing && closed < 0)) continue;
      const int32_t index = paths_.size() - 1;
      branches_.push(
          {chance * guess.chance, index, std::move(guess.text), is_closing ? closed : -1});
    }
  }

  // Adds a chance to a piece's tokens below `node`. Returns the last, or -1 if none can follow it.
  int32_t Credit(int32_t node, std::string_view piece, float chance) {
    Speller::Spelling spelling;
    if (!piece.empty()) speller_.Spell(piece, spelling);
    for (const int32_t token : spelling) {
      if (token < 0 || nodes_[node].depth == count_) return -1;
      const auto is_it = [&](const TreeNode& each) {
        return each.parent == node && each.token == token;
      };
      const size_t child = std::find_if(nodes_.begin(), nodes_.end(), is_it) - nodes_.begin();
      if (child == nodes_.size()) nodes_.push_back({token, node, nodes_[node].depth + 1});
      nodes_[node = child].chance += chance;
    }
    return nodes_[node].depth < count_ ? node : -1;
  }

  Guesser& guesser_;
  const Speller& speller_;
  const int count_;
  std::vector<TreeNode> nodes_{1};
  std::vector<DraftPath> paths_;
  std::priority_queue<DraftBranch> branches_;
  std::vector<Guess> guesses_;
};

}  // namespace

void SearchStart::Append(std::string_view token_text) {
  before += token_text;
  last_sizes[0] = std::exchange(last_sizes[1], token_text.size());
  const size_t kept = std::max(History::kContext, last_sizes[0] + last_sizes[1]);
  before.erase(0, before.size() - std::min(before.size(), kept));
}

std::string_view SearchStart::LastTwoTokens() const {
  return std::string_view(before).substr(before.size() - last_sizes[0] - last_sizes[1]);
}

std::vector<Draft> SearchDrafts(Guesser& guesser, const Speller& speller, const SearchStart& start,
                                int count, bool as_chain) {
  TreeSearch search(guesser, speller, count);
  try {
    search.Run(start);
  } catch (const TooMuchWork&) {  // What has been found by then is sound.
  }
  return search.Best(as_chain);
}

}  // namespace grammar_guard
