// The entry points behind grammar_guard_kernel/cpu.py.
#include <tvm/ffi/function.h>

#include <algorithm>
#include <optional>

#include "arrays.h"
#include "logits/logits.h"
#include "logits/measure.h"

namespace grammar_guard {
namespace {

using tvm::ffi::TensorView;

Simd AtMost(int simd) { return std::min(static_cast<Simd>(simd), BestSimd()); }

// Calls `body` with the bit pattern of -inf, in the unsigned type of the logits' size.
template <typename Body>
void WithMinusInfinity(DLDataType type, Body body) {
  if (type.code == kDLFloat && type.bits == 32) return body(uint32_t{0xFF800000});
  if (type.code == kDLFloat && type.bits == 16) return body(uint16_t{0xFC00});
  Require(type.code == kDLBfloat, "logits must be float32, float16 or bfloat16");
  body(uint16_t{0xFF80});
}

void Apply(TensorView logits, TensorView bitmask, std::optional<Vector<int32_t>> rows,
           TensorView status_out, int simd) {
  WithMinusInfinity(logits.dtype(), [&](auto minus_infinity) {
    using Bits = decltype(minus_infinity);
    const Matrix<Bits> values(logits);
    const Matrix<uint32_t> masks(bitmask);
    const Vector<int32_t> status(status_out);
    Require(values.width > 0 && status.size == values.height, "status does not fit the logits");
    Require(masks.height == (rows ? rows->size : values.height), "bitmask does not fit the rows");
    for (int64_t i = 0; rows && i < rows->size; ++i) {
      Require((*rows)[i] >= 0 && (*rows)[i] < values.height, "rows names a row outside the logits");
    }
    for (int64_t i = 0; i < masks.height; ++i) {
      const int64_t row = rows ? (*rows)[i] : i;
      // Again, because a caller's `rows` may share memory with what is being written.
      if (row < 0 || row >= values.height) continue;
      const Status found = MaskRow<Bits>({values[row], values.width, minus_infinity}, masks[i],
                                         masks.width, AtMost(simd));
      if (status[row] == kFine) status[row] = found;
    }
  });
}

void ApplyToAll(TensorView logits, TensorView bitmask, TensorView status, int simd) {
  Apply(logits, bitmask, std::nullopt, status, simd);
}

void ApplyToRows(TensorView logits, TensorView bitmask, TensorView rows, TensorView status,
                 int simd) {
  Apply(logits, bitmask, Vector<int32_t>(rows), status, simd);
}

void Screen(TensorView logits, TensorView status_out, int simd) {
  WithMinusInfinity(logits.dtype(), [&](auto minus_infinity) {
    using Bits = decltype(minus_infinity);
    const Matrix<Bits> values(logits);
    const Vector<int32_t> status(status_out);
    Require(values.width > 0 && status.size == values.height, "status does not fit the logits");
    for (int64_t row = 0; row < values.height; ++row) {
      const Status found =
          ScreenRow<Bits>({values[row], values.width, minus_infinity}, AtMost(simd));
      if (status[row] == kFine) status[row] = found;
    }
  });
}

struct Measures {
  Vector<int32_t> slots;
  Matrix<float> sums, kept;
};

void MaskRows(TensorView logits, TensorView pool_in, TensorView numbers_in, TensorView status_out,
              int simd, const Measures* measures) {
  WithMinusInfinity(logits.dtype(), [&](auto minus_infinity) {
    using Bits = decltype(minus_infinity);
    const Matrix<Bits> values(logits);
    const Matrix<uint32_t> pool(pool_in);
    const Vector<int32_t> numbers(numbers_in), status(status_out);
    Require(values.width > 0 && status.size == values.height, "status does not fit the logits");
    Require(numbers.size == values.height, "numbers does not fit the logits");
    for (int64_t i = 0; i < values.height; ++i) {
      const Row<Bits> row{values[i], values.width, minus_infinity};
      const int32_t number = numbers[i], slot = measures ? measures->slots[i] : -1;
      const int64_t words = number >= 0 && number < pool.height ? pool.width : 0;
      const uint32_t* mask = words ? pool[number] : nullptr;
      Status found;
      if (number < 0) {
        found = ScreenRow(row, AtMost(simd));
      } else if (slot < 0 || slot >= measures->kept.height) {
        found = MaskAndScreenRow(row, mask, words, AtMost(simd));
      } else {
        found = MaskAndMeasureRow(reinterpret_cast<float*>(row.logits), row.width, mask, words,
                                  *reinterpret_cast<Sums*>(measures->sums[i]), measures->kept[slot],
                                  AtMost(simd));
      }
      if (status[i] == kFine) status[i] = found;
    }
  });
}

void MaskAndScreen(TensorView logits, TensorView pool, TensorView numbers, TensorView status,
                   int simd) {
  MaskRows(logits, pool, numbers, status, simd, nullptr);
}

void MaskAndMeasure(TensorView logits, TensorView pool, TensorView numbers, TensorView status,
                    int simd, TensorView slots, TensorView sums, TensorView kept) {
  const Matrix<float> values(logits);
  const Measures out{Vector<int32_t>(slots), Matrix<float>(sums), Matrix<float>(kept)};
  Require(out.slots.size == values.height && out.sums.height == values.height &&
              out.sums.width == 4 && out.kept.width == values.width,
          "the measures do not fit the logits");
  MaskRows(logits, pool, numbers, status, simd, &out);
}

int BestSimdLevel() { return static_cast<int>(BestSimd()); }

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(best_simd, BestSimdLevel)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(apply_to_all, ApplyToAll)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(apply_to_rows, ApplyToRows)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(screen, Screen)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(mask_and_screen, MaskAndScreen)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(mask_and_measure, MaskAndMeasure)

}  // namespace grammar_guard
