// A libFuzzer target for the table loader and the matcher. `scripts/fuzz-matcher` runs it.
//
// The input is a table. Any that loads is walked at random over a small vocabulary, with rollbacks,
// a budget and evictions, and each mask has to hold exactly the tokens that the matcher accepts.
#include <cstdlib>
#include <random>

#include "matcher/batch.h"

namespace grammar_guard {
namespace {

constexpr int kSteps = 12;
constexpr int32_t kControl = 256, kEndId = 257;

void Expect(bool condition) {
  if (!condition) std::abort();
}

// Every byte, a control token, an end id, and enough words for masks to use the slices.
Tokens NewTokens() {
  std::vector<std::string> pieces;
  for (int byte = 0; byte < 256; ++byte) pieces.emplace_back(1, byte);
  pieces.insert(pieces.end(),
                {"<c>", "<e>", "\":", "\",", "\",\"\"", " \"", "{\"", "  ", "\\u00", "10", "1,1",
                 "é", " é", "你好", "Ab", "true", "abababababababababababab"});
  for (const char head : std::string(" _abcx")) {
    for (const char* body : {"a", "b", "ab", "ba", "abc", "Ab", "aé"}) {
      pieces.push_back(head + std::string(body));
    }
  }
  std::string bytes;
  std::vector<int32_t> lengths;
  for (const std::string& piece : pieces) {
    bytes += piece;
    lengths.push_back(piece.size());
  }
  std::vector<TokenKind> kinds(pieces.size(), TokenKind::kText);
  kinds[kControl] = TokenKind::kControl;
  kinds[kEndId] = TokenKind::kEnd;
  return Tokens(bytes, lengths, kinds);
}

void WalkAtRandom(Store& store, std::shared_ptr<Grammar> grammar, std::mt19937& random) {
  Matchers matchers;
  const int32_t handle = matchers.Add(grammar);
  Matcher& matcher = matchers[handle];
  matcher.end_ids = {kEndId};
  if (grammar->closes()) matcher.budget = random() % 24;
  std::vector<uint32_t> rows(4 * store.tokens.words());
  MaskPool pool(rows.data(), 4, store.tokens.words());
  // A set's mask looks ahead by one value, which a damaged table can outwit.
  const bool is_exact = !grammar->table().has_unique;
  for (int step = 0; step < kSteps && !matcher.has_failed; ++step) {
    store.BeginCall();
    const StateId state = matcher.state();
    const Mask& mask = grammar->MaskAt(state);
    std::vector<int64_t> legal;
    for (int32_t token = 0; token < store.tokens.size(); ++token) {
      const bool is_legal = grammar->Advance(state, token) != kDead;
      Expect(mask.Has(token) == is_legal || !is_exact);
      if (is_legal) legal.push_back(token);
    }
    if (legal.empty() || random() % 8 == 0) {
      matcher.Rollback(random() % (matcher.tokens().size() + 1));
      continue;
    }
    const auto pick = [&] { return legal[random() % legal.size()]; };
    const int64_t drafts[] = {0, pick(), pick(), -1}, children[] = {1, 2, 1, 9},
                  siblings[] = {0, 3, -1, 2};
    int32_t numbers[4];
    BatchCall call(store, matchers, 1e9);
    pool.BeginStep();
    call.Mask(handle, {drafts, children, siblings, 4}, pool, numbers);
    call.Accept(handle, pick());
    for (const Report& report : call.reports) Expect(report.outcome == Report::kTooMuchWork);
  }
  store.BeginCall();
  matcher.WasNarrowed(kSteps);
}

}  // namespace
}  // namespace grammar_guard

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace grammar_guard;
  static const Tokens tokens = NewTokens();
  std::mt19937 random(HashOf(data, size));
  const int64_t budget = random() % 4 ? 1 << 30 : 20'000;
  const auto store = std::make_shared<Store>(tokens, budget, random() % 8 != 0);
  std::shared_ptr<Grammar> grammar;
  try {
    const std::string_view table(reinterpret_cast<const char*>(data), size);
    grammar = std::make_shared<Grammar>(store, table, std::vector{kControl}, random() % 2);
    WalkAtRandom(*store, grammar, random);
  } catch (const std::invalid_argument&) {
    Expect(!grammar);  // Only loading may refuse.
  } catch (const TooMuchWork&) {
  }
  return 0;
}
