// One request's prompt and output, indexed to find where a text's ending has occurred before.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/small_vector.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class History {
 public:
  // The longest ending that is compared.
  static constexpr size_t kContext = 32;
  static constexpr size_t kMostMarkers = 16;

  struct Match {
    uint32_t end;     // Where the history goes on.
    uint32_t length;  // Of the ending that it shares with the text.
    uint32_t shape;   // The same, where any digit counts as any other.
  };
  using Matches = SmallVector<Match, 64>;

  History(const Tokens& tokens, const std::vector<int64_t>& prompt);

  void Append(int64_t token);
  // The latest few matches of short, of middling and of long endings. A value that is copied from
  // prose follows a quote here and a space there, so a match may have the length 1.
  void Find(std::string_view text, Matches& out) const;

  std::string_view text() const { return text_; }
  // The first few that it holds.
  const std::vector<int32_t>& markers() const { return markers_; }

 private:
  static constexpr std::array<size_t, 4> kEndings = {10, 4, 2, 4};
  static constexpr size_t kByShape = 3;  // The index in which all digits are alike.

  // The places that follow endings of one length. Those of one hash are linked, latest first.
  struct Index {
    std::vector<uint32_t> latest, earlier;
  };

  void AppendText(std::string_view bytes);
  size_t Bucket(size_t index, std::string_view ending) const;

  const Tokens& tokens_;
  std::string text_;
  std::vector<int32_t> markers_;
  std::array<Index, kEndings.size()> indexes_;
};

}  // namespace grammar_guard
