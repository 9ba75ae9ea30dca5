// The limits of the native matcher. They count work and bytes, never time.
// Those of the Python side are in grammar_guard/limits.py.
#pragma once

#include <cstdint>

namespace grammar_guard::limits {

// The fuzzer lowers some, so that its small inputs reach them.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kIsFuzzing = true;
#else
constexpr bool kIsFuzzing = false;
#endif

// Work for one token of one request. A unit is about one new stack cell, and adds about 100 bytes
// at most. Past this the request fails with `match_budget`.
constexpr int64_t kWorkPerToken = kIsFuzzing ? 50'000 : 2'000'000;
// Work that each logits row gets however busy its step is. A usual mask takes a tenth of it.
constexpr int64_t kWorkPerRow = kIsFuzzing ? 20 : 2'000;
// What a second of CPU time counts for, where a mask is another engine's and so has no count.
constexpr int64_t kWorkPerSecond = 10'000'000;
// Bytes in a text with which a tool call ends a model's thinking.
constexpr unsigned kLongestCallStart = 64;
// Nodes of one request's draft tree.
constexpr int kTreeNodes = 1'024;
// A request's last positions, which an eviction keeps. A longer rollback replays the reply.
constexpr unsigned kKeptPositions = kIsFuzzing ? 2 : 72;
// Levels of recursion in merging parser stacks, about 1 MB of the stack. Past this the request
// fails with `match_budget`.
constexpr int kRecursion = 2'000;
// Intersections inside intersections. A table with more is refused.
constexpr int kIntersectionDepth = 64;
// States searched to prove that an intersection or a set can still be finished. Past this it is
// assumed that it can, so a request may end with `dead_end` later.
constexpr int kSearchStates = 20'000;
// Tokens in a set's item, past which no token that ends it is checked for starting it again.
constexpr int kRepeatableTokens = 128;
// A set's items are treated as never running out if they have at least this many values.
constexpr int64_t kPlentyOfValues = 100'000;

// A mask of at most this many tokens loses those after which the grammar forces a bad word, as far
// as a search of this many bytes shows.
constexpr unsigned kForeseenTokens = 1'024;
constexpr int kForeseenBytes = 48;
// Bytes of a prompt that is indexed for quotes.
constexpr unsigned kLongestQuoted = 1 << 28;
// Lists of excluded phrases that are cut out of one prompt, and the bytes that those copies may
// have beyond twice the prompt's. Past either, a quote may begin where it ends with `dead_end`.
constexpr unsigned kCleanPrompts = 64, kSpareCleanBytes = 1 << 18;

// Bytes in a token. A longer one is never allowed, since the walks recurse once for each byte.
constexpr unsigned kLongestToken = 4'096;
// Trie nodes that a mask may visit before it is computed from the vocabulary's slices instead.
constexpr int kNarrowWalk = kIsFuzzing ? 40 : 3'000;
// Characters after the first byte of a token in a slice. Longer tokens are walked one by one.
constexpr int kSliceLength = 20;
// Distinct states at one length, past which a slice is walked token by token.
constexpr int kSliceStates = 6;
// Places where tokens run past a lexeme's end, past which its mask is not stored for reuse.
constexpr int kLexemeExits = 4'096;
// Tokens that two stored masks leave open, past which the mask between them is computed in full.
constexpr int kUnsureTokens = 4'096;
// Slots in the table that gives equal masks one identity. It is a power of two.
constexpr int kKnownMasks = kIsFuzzing ? 16 : 1 << 13;

// Bytes by which closing takes an unused value to be longer than the shortest one, at most; and the
// same for a string that can always go on in many ways.
constexpr int kNewValueBytes = 64, kNewOpenStringBytes = 8;
// Unordered members past which closing makes no state for each set of them that is used.
constexpr int kMembersClosedTogether = kIsFuzzing ? 1 : 6;

// Work for rehearsing a new grammar, and for one word of that, for which a step may have to wait.
constexpr int64_t kRehearsalWork = 100'000, kRehearsalSlice = 25'000;
constexpr unsigned kRehearsalTokens = kIsFuzzing ? 20 : 500;

// Steps of the automaton for one request's draft tree. Past this it gets the drafts found so far.
constexpr int64_t kWorkPerDraftTree = 20'000;
// The same for all the trees of a step. Past this each gets only `kWorkPerRow`.
constexpr int64_t kDraftWorkPerStep = 100'000;
// Slots for the counts of replies' choices, and for their whitespace, over all grammars.
constexpr int kDraftCounts = 1 << 17, kDraftLayouts = 1 << 12;

}  // namespace grammar_guard::limits
