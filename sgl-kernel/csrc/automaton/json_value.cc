#include "automaton/json_value.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/copy_graph.h"
#include "base/small_vector.h"

namespace grammar_guard {
namespace {

uint32_t Hex(std::string_view digits) {
  uint32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

std::string EncodeUtf8(uint32_t point) {
  const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  std::string bytes(1, (trailing ? 0xFF80 >> trailing : 0) | point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | (point >> 6 * i & 63));
  return bytes;
}

std::string CanonicalString(std::string_view content) {
  std::string value = "\"", escape;
  for (const char byte : content) {
    if (escape.empty() && byte != '\\') {
      value += byte;
    } else if (const auto decoded = DecodeEscape(escape += byte)) {
      value += *decoded;
      escape.clear();
    }
  }
  return value;
}

std::string CanonicalNumber(std::string_view numeral) {
  if (numeral.find_first_of(".eE") == numeral.npos) {
    return std::string(numeral == "-0" ? "0" : numeral);
  }
  double value = 0;  // Also where it is too small for a double.
  std::from_chars(numeral.data(), numeral.data() + numeral.size(), value);
  if (value == 0) return "0";
  char text[320];
  const auto written = value == std::floor(value)
                           ? std::to_chars(text, std::end(text), value, std::chars_format::fixed, 0)
                           : std::to_chars(text, std::end(text), value);
  return {text, written.ptr};
}

}  // namespace

std::optional<std::string> DecodeEscape(std::string_view escape) {
  if (escape.size() < 2) return std::nullopt;
  if (escape[1] != 'u') {
    const size_t letter = std::string_view("bfnrt").find(escape[1]);
    return std::string(1, letter == escape.npos ? escape[1] : "\b\f\n\r\t"[letter]);
  }
  if (escape.size() < 6) return std::nullopt;
  const uint32_t first = Hex(escape.substr(2, 4));
  if (first < 0xD800 || first > 0xDBFF) return EncodeUtf8(first);
  if (escape.size() < 12) return std::nullopt;
  return EncodeUtf8(0x10000 + ((first & 0x3FF) << 10 | (Hex(escape.substr(8, 4)) & 0x3FF)));
}

std::string CanonicalValue(std::string_view spelling) {
  if (spelling.empty() || spelling[0] > '9') return std::string(spelling);
  if (spelling[0] != '"') return CanonicalNumber(spelling);
  return CanonicalString(spelling.substr(1, std::max<size_t>(spelling.size(), 2) - 2));
}

int32_t JsonValues::Append(int32_t text, std::string_view bytes) {
  while (!bytes.empty()) {
    Piece piece{text, 0, {}};
    piece.count = bytes.copy(piece.bytes, sizeof(piece.bytes));
    bytes.remove_prefix(piece.count);
    text = records_.Add(piece);
  }
  return text;
}

std::string JsonValues::Text(int32_t text) const {
  std::string bytes;
  while (text != 0) {
    const Piece piece = records_.Get<Piece>(text);
    for (int i = piece.count; i-- > 0;) bytes += piece.bytes[i];
    text = piece.before;
  }
  usage_.Spend(bytes.size() / 8);
  std::reverse(bytes.begin(), bytes.end());
  return bytes;
}

bool JsonValues::IsShort(int32_t text, int pieces) const {
  while (text != 0 && pieces-- > 0) text = records_.Get<Piece>(text).before;
  return text == 0;
}

int32_t JsonValues::SetOfStrings(const std::vector<std::string>& strings) {
  int32_t set = 0;
  for (const std::string& each : strings) set = Insert(set, '"' + each);
  return set;
}

int32_t JsonValues::Insert(int32_t set, std::string_view value) {
  SmallVector<int32_t, 64> path;
  for (size_t i = 0; i < value.size(); set = After(set, value.substr(i++, 1))) path.Add(set);
  set = Replace(set, kWhole, 0);
  for (size_t i = value.size(); i-- > 0;) set = Replace(path[i], uint8_t(value[i]), set);
  return set;
}

int32_t JsonValues::After(int32_t set, std::string_view bytes) const {
  for (const uint8_t byte : bytes) {
    if ((set = Find(set, byte)) == 0) break;
    set = records_.Get<Branch>(set).then;
  }
  return set;
}

ByteSet JsonValues::FirstBytes(int32_t set) const {
  ByteSet bytes;
  for (; set != 0; set = records_.Get<Branch>(set).others) {
    if (const int symbol = records_.Get<Branch>(set).symbol; symbol != kWhole) bytes.Add(symbol);
  }
  return bytes;
}

int32_t JsonValues::CopyText(const JsonValues& owner, int32_t text, Copies& copies) {
  copies[0] = 0;
  return CopyGraph(text, copies, [&](int32_t number, auto copy_of) -> std::optional<int32_t> {
    Piece piece = owner.records_.Get<Piece>(number);
    if (!copy_of(piece.before)) return std::nullopt;
    return records_.Add(piece);
  });
}

int32_t JsonValues::CopySet(const JsonValues& owner, int32_t set, Copies& copies) {
  copies[0] = 0;
  return CopyGraph(set, copies, [&](int32_t number, auto copy_of) -> std::optional<int32_t> {
    Branch branch = owner.records_.Get<Branch>(number);
    if (!copy_of(branch.then) || !copy_of(branch.others)) return std::nullopt;
    return records_.Add(branch);
  });
}

int32_t JsonValues::Find(int32_t set, int symbol) const {
  while (set != 0 && records_.Get<Branch>(set).symbol != symbol) {
    set = records_.Get<Branch>(set).others;
  }
  return set;
}

// The changed branch goes first, so only those before its old place are copied.
int32_t JsonValues::Replace(int32_t set, int symbol, int32_t then) {
  int32_t others = set;
  if (const int32_t old = Find(set, symbol)) {
    others = records_.Get<Branch>(old).others;
    for (; set != old; set = records_.Get<Branch>(set).others) {
      const Branch copy = records_.Get<Branch>(set);
      usage_.Spend(1);
      others = records_.Add(Branch{copy.symbol, copy.then, others});
    }
  }
  usage_.Spend(1);
  return records_.Add(Branch{symbol, then, others});
}

}  // namespace grammar_guard
