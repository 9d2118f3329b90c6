# Builds with Clang against a folder that make_sysroot.sh has filled. The environment names it in
# PLAIT_SYSROOT, and its architecture in PLAIT_ARCHITECTURE.

set(triple $ENV{PLAIT_ARCHITECTURE}-linux-gnu)
set(libraries $ENV{PLAIT_SYSROOT}/usr/lib/${triple})
set(CMAKE_SYSROOT $ENV{PLAIT_SYSROOT})
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_C_COMPILER_TARGET ${triple})
set(CMAKE_CXX_COMPILER_TARGET ${triple})
set(CMAKE_STRIP llvm-strip-19 CACHE FILEPATH "")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)

# An old system has an old libstdc++, so each binary keeps a hidden copy of a new one.
set(linker_flags "-static-libstdc++ -pthread -Wl,--exclude-libs,ALL")
string(APPEND linker_flags " -Wl,--whole-archive,-lnewer_glibc,--no-whole-archive")
# Debian's zlib and libgcc_s only stand in for the user's, so what they need themselves is no matter.
string(APPEND linker_flags " -Wl,--allow-shlib-undefined")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT ${linker_flags})
endforeach()

# LLVM's own CMake package insists on its programs, which are for the other machine.
set(LLVM_INCLUDE_DIRS
  $ENV{PLAIT_SYSROOT}/usr/include/llvm-19 $ENV{PLAIT_SYSROOT}/usr/include/llvm-c-19)
file(GLOB archives $ENV{PLAIT_SYSROOT}/usr/lib/llvm-19/lib/libLLVM*.a)
set(PLAIT_LLVM_LIBRARIES -Wl,--start-group ${archives} -Wl,--end-group ${libraries}/libzstd.a rt)
