#include "drafts/drafter.h"

#include <functional>
#include <utility>

#include "drafts/letters.h"

namespace grammar_guard {
namespace {

std::string_view TextOf(const Tokens& tokens, int64_t token) {
  return tokens.KindOf(token) == TokenKind::kText ? tokens.BytesOf(token) : kNotText;
}

std::string TextOf(const Tokens& tokens, const std::vector<int64_t>& ids) {
  std::string text;
  for (const int64_t id : ids) text += TextOf(tokens, id);
  return text;
}

std::string_view Last(std::string_view text, size_t size) {
  return text.substr(text.size() - std::min(size, text.size()));
}

}  // namespace

RequestDrafter::RequestDrafter(std::shared_ptr<Drafter> drafter, const std::vector<int64_t>& prompt)
    : drafter_(std::move(drafter)), history_(TextOf(drafter_->store->tokens, prompt)) {}

std::vector<Draft> RequestDrafter::Drafts(const std::vector<int64_t>& tokens,
                                          AutomatonAnswer* answer, int count, bool as_chain) {
  Store& store = *drafter_->store;
  if (answer && !grammar_) Meet(answer->grammar());
  const StateId state = answer ? answer->state() : kDead;
  Automaton* automaton = answer ? &answer->grammar().automaton() : nullptr;
  Guesser guesser(automaton, grammar_.value_or(0), history_, drafter_->habits);

  const size_t held = answer ? answer->tokens().size() : 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view text = TextOf(store.tokens, tokens[i]);
    // Tokens from before the grammar began, such as the thinking, have no state.
    const size_t back = tokens.size() - i;
    cursor_.state = back <= held ? answer->RecentState(held - back) : kDead;
    store.usage->Allow(limits::kWorkPerDraftTree);
    guesser.Learn(cursor_, text);
    history_.Append(text);
    last_sizes_[0] = std::exchange(last_sizes_[1], text.size());
  }
  cursor_.state = state;
  if (grammar_) drafter_->habits.layouts.Set(*grammar_, cursor_.json.layout());

  store.usage->Allow(limits::kWorkPerDraftTree);
  const SearchStart start{cursor_, Last(history_.text(), History::kContext),
                          Last(history_.text(), last_sizes_[0] + last_sizes_[1])};
  return SearchDrafts(guesser, drafter_->speller, start, count, as_chain);
}

void RequestDrafter::Meet(const Grammar& grammar) {
  const Table& table = grammar.table();
  grammar_ = Mix(std::hash<std::string>()(table.text), table.nodes.size());
  cursor_.json = JsonPosition(drafter_->habits.layouts.Get(*grammar_));
}

}  // namespace grammar_guard
