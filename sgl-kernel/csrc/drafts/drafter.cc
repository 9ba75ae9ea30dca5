#include "drafts/drafter.h"

#include <functional>
#include <utility>

#include "drafts/markers.h"

namespace grammar_guard {

RequestDrafter::RequestDrafter(std::shared_ptr<Drafter> drafter, const std::vector<int64_t>& prompt)
    : drafter_(std::move(drafter)), history_(drafter_->store->tokens, prompt) {
  const std::string_view text = history_.text();
  end_.before = text.substr(text.size() - std::min(text.size(), History::kContext));
}

void RequestDrafter::Read(const std::vector<int64_t>& tokens, AutomatonAnswer* answer) {
  Store& store = *drafter_->store;
  Guesser guesser = GuesserFor(answer);
  const size_t held = answer ? answer->tokens().size() : 0;
  const StateId state = answer ? answer->state() : kDead;
  for (size_t i = 0; i < tokens.size(); ++i) {
    // Tokens from before the grammar began, such as the thinking, have no state.
    const size_t back = tokens.size() - i;
    end_.cursor.state = back <= held ? answer->RecentState(held - back) : kDead;
    store.usage->Allow(limits::kWorkPerDraftTree);
    guesser.Learn(end_.cursor, tokens[i]);
    history_.Append(tokens[i]);
    end_.Append(TextOf(store.tokens, tokens[i]));
    if (trial_) Judge(tokens[i]);
  }
  end_.cursor.state = state;
  end_.cursor.follows_marker |= answer && held == 0;
  if (grammar_) drafter_->habits.layouts.Set(*grammar_, end_.cursor.json.layout());
}

std::vector<Draft> RequestDrafter::Drafts(AutomatonAnswer* answer, int count, bool as_chain) {
  Guesser guesser = GuesserFor(answer);
  std::vector<Draft> drafts = SearchDrafts(guesser, drafter_->speller, end_, count, as_chain);
  Calibration& calibration = answer ? drafter_->with_grammar : drafter_->without_grammar;
  // Each draft is judged where its parent was right, so a wrong chain counts as one mistake.
  std::vector<Draft> edges = drafts;
  for (Draft& edge : edges) {
    if (edge.parent > 0) edge.chance /= drafts[edge.parent - 1].chance;
  }
  // Parents come first, so `above` has been corrected.
  for (size_t i = 0; i < drafts.size(); ++i) {
    const float above = drafts[i].parent > 0 ? drafts[drafts[i].parent - 1].chance : 1;
    drafts[i].chance = above * calibration.Corrected(edges[i].chance);
  }
  if (!trial_) trial_ = {std::move(edges), &calibration};
  return drafts;
}

void RequestDrafter::Correct(AutomatonAnswer* answer, HeadTree tree) {
  if (!answer) return;
  Guesser guesser = GuesserFor(answer);
  CorrectDrafts(guesser, drafter_->speller, end_, tree);
}

Guesser RequestDrafter::GuesserFor(AutomatonAnswer* answer) {
  Grammar* grammar = answer ? &answer->grammar() : nullptr;
  if (grammar && !grammar_) {
    const Table& table = grammar->table();
    grammar_ = Mix(std::hash<std::string>()(table.text), table.nodes.size());
    end_.cursor.json = JsonPosition(drafter_->habits.layouts.Get(*grammar_));
  }
  return {grammar, grammar_.value_or(0), history_, drafter_->habits, drafter_->speller};
}

void RequestDrafter::Judge(int64_t token) {
  auto& [edges, calibration, node] = *trial_;
  const int32_t parent = std::exchange(node, 0);
  for (size_t i = 0; i < edges.size(); ++i) {
    if (edges[i].parent != parent) continue;
    calibration->Record(edges[i].chance, edges[i].token == token);
    if (edges[i].token == token) node = i + 1;
  }
  if (node == 0) trial_.reset();
}

}  // namespace grammar_guard
