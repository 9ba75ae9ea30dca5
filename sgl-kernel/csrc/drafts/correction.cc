#include "drafts/correction.h"

#include "drafts/markers.h"
#include "drafts/priors.h"

namespace grammar_guard {
namespace {

// How a token is spelt depends on the text after it.
constexpr int kTokensAhead = 2;

class Correction {
 public:
  Correction(Guesser& guesser, const Speller& speller, HeadTree tree)
      : guesser_(guesser), speller_(speller), tree_(tree) {}

  // `is_stale` says that the head drafted the children for another token than the node now has.
  void Below(int64_t node, const SearchStart& start, bool is_stale) {
    SmallVector<int64_t, 16> children;
    for (int64_t last = node, child = tree_.first_child[node]; child > last && child < tree_.width;
         last = child, child = tree_.next_sibling[child]) {
      children.Add(child);
    }
    if (children.size() == 0 || --visits_left_ < 0) return;
    const int64_t replaced = Replace(children, start, is_stale);
    for (const int64_t child : children) {
      SearchStart next = start;
      guesser_.Pass(next.cursor, tree_.tokens[child]);
      next.Append(TextOf(speller_.tokens(), tree_.tokens[child]));
      if (next.cursor.state != kDead) Below(child, next, is_stale || child == replaced);
    }
  }

 private:
  // Returns the node whose token it changed, or -1.
  int64_t Replace(const SmallVector<int64_t, 16>& children, const SearchStart& start,
                  bool is_stale) {
    const std::vector<Draft> ours = SearchDrafts(guesser_, speller_, start, kTokensAhead, true);
    if (ours.empty() || (ours[0].chance < priors::kBeatsIllegal && !is_stale)) return -1;
    for (const int64_t child : children) tree_.is_reviewed[child] = 1;
    int64_t weakest = is_stale || ours[0].chance >= priors::kBeatsHead ? children[0] : -1;
    bool is_illegal = false;
    for (const int64_t child : children) {
      if (tree_.tokens[child] == ours[0].token) return -1;
      if (!is_illegal && !guesser_.MayCome(start.cursor, tree_.tokens[child])) {
        weakest = child;
        is_illegal = true;
      }
    }
    if (weakest >= 0) tree_.tokens[weakest] = ours[0].token;
    return weakest;
  }

  Guesser& guesser_;
  const Speller& speller_;
  const HeadTree tree_;
  int32_t visits_left_ = tree_.width;
};

}  // namespace

void CorrectDrafts(Guesser& guesser, const Speller& speller, const SearchStart& start,
                   HeadTree tree) {
  try {
    Correction(guesser, speller, tree).Below(0, start, false);
  } catch (const TooMuchWork&) {
  }
}

}  // namespace grammar_guard
