// A libFuzzer target for the table loader, the matcher and the drafter. `scripts/fuzz-matcher` runs
// it.
//
// The input is a table. Any that loads is walked at random over a small vocabulary, with rollbacks
// and a budget of tokens, in two stores. One is left in peace. The other is evicted and cleared,
// has its masks cut into slices of work, and is drafted from. Both have to give the same masks;
// each mask has to hold exactly the tokens that the matcher accepts; and a reply that fits has to
// go on fitting.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "drafts/drafter.h"
#include "matcher/batch.h"

namespace grammar_guard {
namespace {

constexpr int kSteps = 16;
constexpr int32_t kControl = 256, kEndId = 257;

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
        grammar(std::make_shared<Grammar>(store, table, std::vector{kControl}, closes)),
        handle(matchers.Add(grammar)),
        matcher(matchers[handle]),
        rows(kNodes * tokens.words()),
        pool(rows.data(), kNodes, tokens.words()) {
    matcher.end_ids = {kEndId};
  }

  template <typename Body>
  void Run(Body body) {
    matcher.Attempt(Matcher::kAnyWork, body);
  }

  // Whether the call's one request is served. It throws what ends a request.
  static bool IsServed(const BatchCall& call) {
    if (call.reports.empty() || call.reports[0].outcome == Report::kServed) return true;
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
  const int32_t handle;
  Matcher& matcher;
  std::vector<uint32_t> rows;
  MaskPool pool;
};

// A set's mask looks ahead by one value, which a damaged table can outwit.
bool IsExact(const Request& request) { return !request.grammar->table().has_unique; }

std::vector<int64_t> LegalTokens(Request& request) {
  std::vector<int64_t> legal;
  request.Run([&] {
    const Position position = request.matcher.position();
    const Mask& mask = request.grammar->MaskAt(position.state);
    for (int32_t token = 0; token < request.store->tokens.size(); ++token) {
      const bool is_legal = request.grammar->Advance(position, token).state != kDead;
      Expect(mask.Has(token) == is_legal || !IsExact(request));
      if (is_legal) legal.push_back(token);
    }
  });
  return legal;
}

bool Fits(Request& request) {
  Matcher& matcher = request.matcher;
  bool fits = false;
  request.Run([&] {
    const int64_t left = matcher.budget - int64_t(matcher.tokens().size());
    fits = request.grammar->closes() && request.grammar->Need(matcher.state()) <= left;
  });
  return fits;
}

void CheckDrafts(Request& request, RequestDrafter& drafter, const std::vector<int64_t>& unseen,
                 bool as_chain) {
  request.Run([&] {
    const std::vector<Draft> drafts = drafter.Drafts(unseen, &request.matcher, 5, as_chain);
    Expect(drafts.size() <= 5);
    for (size_t i = 0; i < drafts.size(); ++i) {
      Expect(drafts[i].parent >= 0 && size_t(drafts[i].parent) <= i);
      Expect(!as_chain || size_t(drafts[i].parent) == i);
      Expect(drafts[i].token >= 0 && drafts[i].token < request.store->tokens.size());
    }
  });
}

void WalkAtRandom(Request& calm, Request& harried, std::mt19937& random) {
  if (calm.grammar->closes()) calm.matcher.budget = harried.matcher.budget = random() % 24;
  harried.matcher.may_wait = true;
  RequestDrafter drafter(std::make_shared<Drafter>(harried.store), {'"', 'a', 'b', '"', ':', '1'});
  std::vector<int64_t> unseen;
  for (int step = 0; step < kSteps; ++step) {
    if (random() % 4 == 0) harried.store->Clear();
    std::vector<int64_t> legal = LegalTokens(calm);
    const auto pick = [&] { return legal.empty() ? 0 : legal[random() % legal.size()]; };
    const int64_t drafts[] = {0, pick(), pick(), -1}, children[] = {1, 2, 1, 9},
                  siblings[] = {0, 3, -1, 2};
    const DraftTree tree{drafts, children, siblings, random() % 2 ? Request::kNodes : 1};
    const std::vector<uint32_t> mask = calm.Mask(tree, 0);
    Expect(harried.Mask(tree, 1 + random() % 400) == mask);
    if (random() % 2) CheckDrafts(harried, drafter, std::exchange(unseen, {}), random() % 2);

    const auto is_masked = [&](int64_t token) { return !(mask[token >> 5] >> (token & 31) & 1); };
    legal.erase(std::remove_if(legal.begin(), legal.end(), is_masked), legal.end());
    if (legal.empty() || random() % 8 == 0) {
      const size_t count = random() % (calm.matcher.tokens().size() + 1);
      for (Request* each : {&calm, &harried}) each->matcher.Rollback(count);
      continue;
    }
    const bool did_fit = Fits(calm) && int64_t(calm.matcher.tokens().size()) < calm.matcher.budget;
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
