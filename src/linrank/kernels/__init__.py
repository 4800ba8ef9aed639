"""Compiled code: arrays in, arrays out. The only package that uses Numba or Triton.

Kernels check nothing. Their callers validate once, and call them on short ranges so that
Ctrl-C is heard.
"""
