cmake_minimum_required(VERSION 3.18)
project(grammar_guard_kernel LANGUAGES CXX)

# tvm-ffi's C ABI is the only one that the library depends on: not Python's, and not torch's.
find_package(Python COMPONENTS Interpreter REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m tvm_ffi.config --cmakedir
  OUTPUT_VARIABLE tvm_ffi_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
)
find_package(tvm_ffi CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cc)
add_library(grammar_guard_kernel MODULE ${sources})
target_include_directories(grammar_guard_kernel PRIVATE csrc)
target_compile_features(grammar_guard_kernel PRIVATE cxx_std_17)
# Not linked to libtvm_ffi, which `import tvm_ffi` has loaded for all to see. So a wheel holds no
# second copy of it, and a build for another processor needs none.
target_link_libraries(grammar_guard_kernel PRIVATE tvm_ffi::header)
target_link_options(
  grammar_guard_kernel PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  # Never unloaded: Zig's build would leave its destructors to be called at exit, and crash there.
  "LINKER:-z,nodelete"
)
# No -march: each SIMD routine names its own instruction set, and is chosen at run time.
# `char` is unsigned on ARM by default, and the sanitizers and the fuzzer have seen it signed.
target_compile_options(grammar_guard_kernel PRIVATE -Wall -Wextra -fsigned-char)
set_target_properties(
  grammar_guard_kernel PROPERTIES
  PREFIX lib SUFFIX .so CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0  # A third of the time to build, and more is inlined.
)
install(TARGETS grammar_guard_kernel LIBRARY DESTINATION grammar_guard_kernel)
# scikit-build-core puts a file at the top of the wheel only by way of CMake.
install(FILES ../python/grammar_guard.pth DESTINATION .)
