"""The compiler and kernels behind `Program`.

A circuit goes through `gates`, `segments`, `fusion` (with `frame`) and `bytecode`. The result is
run by `kernels`, which is built on `passes`, `butterflies` and `lanes`. `products` multiplies the
matrices of states that are too large for a tile.
"""
