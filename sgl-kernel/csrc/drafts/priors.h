// What is assumed of a reply before it, or an earlier reply to its grammar, has shown otherwise.
// These decide only which drafts are tried.
#pragma once

namespace grammar_guard::priors {

// Chances.
constexpr float kEmptyContainer = 0.1;
constexpr float kAnotherDeclaredKey = 0.85, kAnotherFreeKey = 0.6, kAnotherElement = 0.55;
// That a value which is copied from prose ends before a blank, before a mark inside a word (as in
// `e-mail`), and before any other mark.
constexpr float kEndAtBlank = 0.1, kEndAtInnerMark = 0.05, kEndAtMark = 0.8;
// That text which no guess foresaw begins a new token.
constexpr float kNewToken = 0.9;
// That a model splits text otherwise than its tokenizer does.
constexpr float kUnusualSpelling = 0.05;
// That a marker comes where the grammar asks for it by id or takes some text, or takes any text;
// and that a call starts in open text right after a marker, such as the end of the last call.
constexpr float kMarker = 0.5, kMarkerInText = 0.05, kCallAfterMarker = 0.4;

// Weights, against 1 for the first literal that may come and 1 for all that is not guessed.
// Models mostly write keys as declared and leave none out, and favour an enum's early values.
constexpr float kNextKey = 0.25, kNextValue = 0.5;  // Times the weight of the one before.
constexpr float kRequired = 0.15;                   // Added for a key that has to come.
constexpr float kNull = 0.15, kCloserAfterWhitespace = 0.01;
constexpr float kEmptyString = 0.03, kEndOfString = 0.25;
// How many earlier replies these weights count for.
constexpr float kWorthInReplies = 4;

// What followed the same `n` bytes before weighs kMatch * n * sqrt(n). Where those are the whole of
// the value so far, which is then probably being copied, each adds kCopy.
constexpr float kMatch = 0.02, kCopy = 0.8;
constexpr float kOtherDigits = 0.4;  // What a byte that matches only by its shape counts for.
constexpr float kSmallNumber = 0.15, kFraction = 0.4, kRoundFraction = 0.6;

// Beside a draft head: the least chance of a guess that replaces an illegal draft, and any draft.
constexpr float kBeatsIllegal = 0.2, kBeatsHead = 0.9;

}  // namespace grammar_guard::priors
