"""Compiler support: the kernel cache, SIMD intrinsics, CPU features and threads.

Search methods are plain Python functions that `compiler` turns into kernels. On first use a kernel's machine
code is looked up in `cache`, under a digest of its `arguments` and `dependencies`, and loaded by `linker`.
On a miss, `codegen` compiles it with Numba and adds an `entry_point`. `interruptible` keeps Ctrl-C safe
meanwhile. Only those three and `numba_types` import Numba; other modules refer to it through `lazy_numba`.

What Numba cannot express is provided as intrinsics, written with `emitter`:

- `reductions` turns a traced distance (`formula`) into vector code;
- `tiles`, `tile_arithmetic`, `amx` and `estimates` hold the 8-bit inner loops;
- `simd` and `instructions` expose vectors and single instructions.

What varies between kernels, such as the distance or the instruction set, is passed as a `static.StaticValue`.
"""
