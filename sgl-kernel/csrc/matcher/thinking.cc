#include "matcher/thinking.h"

#include "base/check.h"

namespace grammar_guard {

ThinkingMarkers::ThinkingMarkers(Store& store, std::vector<int32_t> end_ids,
                                 const std::vector<int32_t>& tool_start_ids,
                                 const std::vector<int32_t>& banned)
    : tokens_(store.tokens), end_ids_(std::move(end_ids)), partials_{""} {
  const auto marker = [&](const std::vector<int32_t>& ids) {
    std::string text;
    for (const int32_t token : ids) text += TextOf(token);
    // A SentencePiece tokenizer puts a space before what it encodes.
    text.erase(0, text.find_first_not_of(' '));
    if (!text.empty()) first_bytes_.Add(static_cast<uint8_t>(text[0]));
    for (size_t size = 1; size < text.size(); ++size) partials_.push_back(text.substr(0, size));
    return text;
  };
  end_ = marker(end_ids_);
  tool_start_ = marker(tool_start_ids);
  Check(!end_.empty(), "the end of thinking has no text");
  std::stable_sort(partials_.begin(), partials_.end(),
                   [](auto& left, auto& right) { return left.size() < right.size(); });

  // Only a token with a marker's last byte can end one.
  const std::string last_bytes{end_.back(), tool_start_.empty() ? end_.back() : tool_start_.back()};
  into_answer_.resize(partials_.size());
  for (int32_t token = 0; token < tokens_.size(); ++token) {
    if (TextOf(token).find_first_of(last_bytes) == std::string::npos) continue;
    for (size_t partial = 0; partial < partials_.size(); ++partial) {
      const std::optional<std::string> start = After(partial, token).answer_start;
      if (start && !start->empty()) into_answer_[partial].push_back(token);
    }
  }

  MaskRecipe recipe;
  recipe.bits = store.everything->bits;
  for (const int32_t token : banned) recipe.bits[token >> 5] &= ~(1u << (token & 31));
  free_text_ = store.known.Find(recipe);
}

std::string ThinkingMarkers::TextOf(int32_t token) const {
  const std::string_view bytes = tokens_.BytesOf(token);
  return bytes.empty() ? "\xff" + std::to_string(token) + "\xfe" : std::string(bytes);
}

ThinkingMarkers::Step ThinkingMarkers::After(int32_t partial, int32_t token) const {
  const std::string text = partials_[partial] + TextOf(token);
  const auto may_begin = [&](uint8_t byte) { return first_bytes_.Has(byte); };
  if (std::none_of(text.begin(), text.end(), may_begin)) return {};
  const size_t end = text.find(end_);
  const size_t tool = tool_start_.empty() ? text.npos : text.find(tool_start_);
  if (tool < end) return {0, text.substr(tool)};
  if (end != text.npos) {
    const bool is_blank = text.find_first_not_of(" \t\n\r\v\f", end + end_.size()) == text.npos;
    return {0, is_blank ? "" : text.substr(end + end_.size())};
  }
  int32_t longest = partials_.size() - 1;
  const auto ends_with = [&](const std::string& start) {
    return start.size() <= text.size() && std::equal(start.rbegin(), start.rend(), text.rbegin());
  };
  while (!ends_with(partials_[longest])) --longest;
  return {longest, {}};
}

}  // namespace grammar_guard
