// Checked views of the tensors that cross the FFI.
#pragma once

#include <tvm/ffi/container/tensor.h>

#include <cstdint>

#include "require.h"

namespace grammar_guard {

template <typename T>
T* DataOf(tvm::ffi::TensorView tensor, int dimensions) {
  Require(tensor.device().device_type == kDLCPU, "expected an array in host memory");
  Require(tensor.ndim() == dimensions, "an array has the wrong number of dimensions");
  Require(tensor.dtype().bits == 8 * sizeof(T), "an array has the wrong element type");
  return reinterpret_cast<T*>(static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset());
}

template <typename T>
struct Vector {
  explicit Vector(tvm::ffi::TensorView tensor)
      : data(DataOf<T>(tensor, 1)), size(tensor.size(0)), stride(tensor.stride(0)) {}

  T& operator[](int64_t i) const { return data[i * stride]; }

  T* data;
  int64_t size, stride;
};

// Rows may lie any distance apart, but each is contiguous.
template <typename T>
struct Matrix {
  explicit Matrix(tvm::ffi::TensorView tensor)
      : data(DataOf<T>(tensor, 2)),
        height(tensor.size(0)),
        width(tensor.size(1)),
        stride(tensor.stride(0)) {
    Require(width <= 1 || height == 0 || tensor.stride(1) == 1, "a row must be contiguous");
  }

  T* operator[](int64_t row) const { return data + row * stride; }

  Matrix From(int64_t first) const {
    Matrix rest = *this;
    rest.data = (*this)[first];
    rest.height -= first;
    return rest;
  }

  T* data;
  int64_t height, width, stride;
};

}  // namespace grammar_guard
