// A libFuzzer target for the table loader, the matcher and the drafter. `scripts/fuzz-matcher` runs
// it.
//
// The input is a table. Any that loads is walked at random over a small vocabulary, with rollbacks
// and random rules for thinking, ending and closing, in two stores. One is left in peace. The other
// is evicted and cleared, has its masks cut into slices of work, and is rehearsed and drafted from.
// Both have to give the same masks; each mask has to hold exactly the tokens that the grammar
// accepts; and a reply that fits has to go on fitting.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "drafts/drafter.h"
#include "drafts/rehearsal.h"
#include "matcher/automaton_answer.h"
#include "matcher/batch.h"

namespace grammar_guard {
namespace {

constexpr int kSteps = 16;
constexpr int32_t kControl = 256, kEndId = 257;
const std::vector<int64_t> kPrompt{'a', 'b', '"', 'a', 0xC3, 0xA9, '\n', kControl, 'b', 'a', 0xC3};

void Expect(bool condition, int line = __builtin_LINE()) {
  if (condition) return;
  std::fprintf(stderr, "The expectation in line %d failed.\n", line);
  std::abort();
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

// One request in a store of its own.
struct Request {
  Request(const Tokens& tokens, std::string_view table, int64_t bytes, bool keeps_masks,
          bool closes)
      : store(std::make_shared<Store>(tokens, bytes, keeps_masks)),
        grammar(std::make_shared<Grammar>(store, table, std::vector{kControl}, closes, &kPrompt)),
        handle(matchers.Add(store, std::make_unique<AutomatonAnswer>(grammar))),
        matcher(matchers[handle]),
        rows(kNodes * tokens.words()),
        pool(rows.data(), kNodes, tokens.words()) {}

  void Start(std::mt19937 random) {
    if ((thinks = random() % 4 == 0)) {
      ThinkingRules rules;
      rules.markers = std::make_shared<ThinkingMarkers>(*store, std::vector<int32_t>{'a', 'b'},
                                                        std::vector{kControl}, std::vector{kEndId});
      rules.start = static_cast<ThinkingRules::Start>(random() % 3);
      rules.opener = '0';
      rules.reopener = random() % 2 ? '1' : -1;
      rules.max_tokens = int64_t(random() % 6) - 1;
      rules.is_in_grammar = random() % 4 == 0;
      if (random() % 2) rules.call_starts = {"{\"", "{a"};
      rules.may_end = random() % 2;
      matcher.ThinkFirst(rules);
    }
    const bool forbids = random() % 8 == 0;
    if (forbids) matcher.Forbid(std::make_shared<BadWords>(store, "ba\xFFé", random() % 2));
    EndRules ends{{kEndId}};
    if (random() % 4 == 0) ends = {{kEndId, ','}, {','}, {kEndId}, random() % 2 == 0};
    ends.min_tokens = random() % 4;
    is_plain = !thinks && !forbids && ends.textual.empty();
    matcher.Start(ends);
    if (grammar->closes()) matcher.SetBudget(budget = random() % 24);
  }

  template <typename Body>
  void Run(Body body) {
    matcher.Attempt(WorkAccount::kAnyWork, body);
  }

  // Whether the call's one request is served. It throws what ends a request.
  static bool IsServed(const BatchCall& call) {
    if (call.reports.empty() || call.reports[0].outcome == Report::kServed) return true;
    if (call.reports[0].outcome >= Report::kEnded) return true;
    if (call.reports[0].outcome == Report::kTooMuchWork) throw TooMuchWork();
    Expect(call.reports[0].outcome == Report::kWaits);
    return false;
  }

  // The row of the tree's root, for which it may have to wait.
  std::vector<uint32_t> Mask(DraftTree tree, int64_t step_work) {
    int32_t numbers[kNodes];
    for (;; step_work = 0) {
      BatchCall call(*store, matchers, 1e9, step_work);
      pool.BeginStep();
      call.Mask(handle, tree, pool, numbers);
      if (IsServed(call)) break;
      for (bool is_ready = false; !is_ready;) {
        BatchCall later(*store, matchers, 1e9);
        later.Prepare(handle, step_work);
        is_ready = IsServed(later);
      }
    }
    const auto row = rows.begin() + numbers[0] * store->tokens.words();
    return {row, row + store->tokens.words()};
  }

  void Accept(int64_t token) {
    BatchCall call(*store, matchers, 1e9);
    call.Accept(handle, token);
    Expect(IsServed(call));
  }

  static constexpr int kNodes = 4;
  const std::shared_ptr<Store> store;
  const std::shared_ptr<Grammar> grammar;
  Matchers matchers;
  const int64_t handle;
  Matcher& matcher;
  std::vector<uint32_t> rows;
  MaskPool pool;
  bool thinks = false, is_plain = true;
  int64_t budget = 0;
};

// A set's mask looks ahead by one value, which a damaged table can outwit.
bool IsExact(const Request& request) { return !request.grammar->table().has_unique; }

void CheckTheGrammarsMask(Request& request) {
  request.Run([&] {
    AutomatonAnswer* answer = request.matcher.AnsweringAutomaton();
    if (!answer) return;
    const Position position = answer->position();
    const Mask& mask = request.grammar->MaskAt(position.state);
    for (int32_t token = 0; token < request.store->tokens.size(); ++token) {
      const Position next = request.grammar->Advance(position, token, answer->tokens().size());
      Expect(mask.Has(token) == (next.state != kDead) || !IsExact(request));
    }
  });
}

// Those of the request's next mask that do not end it.
std::vector<int64_t> LegalTokens(Request& request) {
  std::vector<int64_t> legal;
  request.Run([&] {
    const MaskPtr mask = request.matcher.NextTokens().shared_from_this();
    for (int32_t token = 0; token < request.store->tokens.size(); ++token) {
      if (!mask->Has(token)) continue;
      const Matcher::Outcome outcome = request.matcher.Accept(token);
      Expect(outcome != Matcher::Outcome::kRejected || !IsExact(request));
      if (outcome != Matcher::Outcome::kRejected) request.matcher.Rollback(1);
      if (outcome == Matcher::Outcome::kTaken) legal.push_back(token);
    }
  });
  return legal;
}

bool Fits(Request& request) {
  if (!request.grammar->closes() || !request.is_plain) return false;
  bool fits = false;
  Matcher& matcher = request.matcher;
  request.Run([&] { fits = matcher.Need() <= request.budget - int64_t(matcher.length()); });
  return fits;
}

void CheckDrafts(Request& request, RequestDrafter& drafter, const std::vector<int64_t>& unseen,
                 bool as_chain) {
  request.Run([&] {
    AutomatonAnswer* answer = request.matcher.AnsweringAutomaton();
    drafter.Read(unseen, answer);
    request.store->usage->Allow(limits::kWorkPerDraftTree);
    int64_t tokens[] = {0, 'a', '"', kControl, kEndId}, reviews[5] = {};
    const int64_t children[] = {1, 3, 4, 0, -1}, siblings[] = {-1, 2, 9, -1, -1};
    drafter.Correct(answer, {tokens, children, siblings, reviews, 5});
    Expect(tokens[0] == 0 && tokens[1] != tokens[2]);
    request.store->usage->Allow(limits::kWorkPerDraftTree);
    const std::vector<Draft> drafts = drafter.Drafts(answer, 5, as_chain);
    Expect(drafts.size() <= 5);
    for (size_t i = 0; i < drafts.size(); ++i) {
      Expect(drafts[i].parent >= 0 && size_t(drafts[i].parent) <= i);
      Expect(!as_chain || size_t(drafts[i].parent) == i);
      Expect(drafts[i].token >= 0 && drafts[i].token < request.store->tokens.size());
    }
  });
}

void WalkAtRandom(Request& calm, Request& harried, std::mt19937& random) {
  for (Request* each : {&calm, &harried}) each->Start(random);
  harried.matcher.may_wait = true;
  RequestDrafter drafter(std::make_shared<Drafter>(harried.store), {'"', 'a', 'b', '"', ':', '1'});
  std::vector<int64_t> unseen;
  for (int step = 0; step < kSteps; ++step) {
    if (random() % 4 == 0) harried.store->Clear();
    if (random() % 16 == 0) Rehearse(harried.grammar);
    CheckTheGrammarsMask(calm);
    const std::vector<int64_t> legal = LegalTokens(calm);
    const auto pick = [&] { return legal.empty() ? 0 : legal[random() % legal.size()]; };
    const int64_t drafts[] = {0, pick(), pick(), -1}, children[] = {1, 2, 1, 9},
                  siblings[] = {0, 3, -1, 2};
    const DraftTree tree{drafts, children, siblings, random() % 2 ? Request::kNodes : 1};
    const std::vector<uint32_t> mask = calm.Mask(tree, 0);
    Expect(harried.Mask(tree, 1 + random() % 400) == mask);
    if (random() % 2) CheckDrafts(harried, drafter, std::exchange(unseen, {}), random() % 2);

    if (legal.empty() || random() % 8 == 0) {
      calm.Run([&] { calm.matcher.AnswerAt(random() % (kSteps / 2), {pick()}); });
      const size_t count = random() % (calm.matcher.length() + 1);
      for (Request* each : {&calm, &harried}) each->matcher.Rollback(count);
      continue;
    }
    const bool did_fit = Fits(calm) && int64_t(calm.matcher.length()) < calm.budget;
    unseen.push_back(pick());
    for (Request* each : {&calm, &harried}) each->Accept(unseen.back());
    Expect(Fits(calm) || !did_fit || !IsExact(calm));
  }
  bool was_narrowed[2];
  calm.Run([&] { was_narrowed[0] = calm.matcher.WasNarrowed(kSteps); });
  harried.Run([&] { was_narrowed[1] = harried.matcher.WasNarrowed(kSteps); });
  Expect(was_narrowed[0] == was_narrowed[1]);
}

}  // namespace
}  // namespace grammar_guard

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace grammar_guard;
  static const Tokens tokens = NewTokens();
  std::mt19937 random(HashOf(data, size));
  const std::string_view table(reinterpret_cast<const char*>(data), size);
  const bool keeps_masks = random() % 8 != 0, closes = random() % 2;
  bool is_loaded = false;
  try {
    Request calm(tokens, table, 1 << 30, keeps_masks, closes);
    Request harried(tokens, table, random() % 2 ? 1 << 30 : 20'000, keeps_masks, closes);
    is_loaded = true;
    WalkAtRandom(calm, harried, random);
  } catch (const std::invalid_argument&) {
    Expect(!is_loaded);  // Only loading may refuse.
  } catch (const TooMuchWork&) {
  }
  return 0;
}
