"""The features of the processor that Numba compiles for, which need not be the host."""

from numba.core.registry import cpu_target

_, PROCESSOR, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = set(_FEATURE_LIST.split(","))

#: The number of 32-bit lanes in a register. LLVM splits a vector that is too wide for the target.
LANES = 16 if "+avx512bw" in _FEATURES else 8

#: Whether one instruction multiplies bytes and sums the products in groups of four (x86 VNNI).
HAS_BYTE_DOT = ("+avx512vnni" if LANES == 16 else "+avxvnni") in _FEATURES

#: Whether one instruction expands packed bytes or int16 into the lanes that a mask selects.
HAS_EXPAND = "+avx512vbmi2" in _FEATURES

#: Whether bfloat16 multiplication is native. Its emulation is slower than float32.
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
