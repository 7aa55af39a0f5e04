"""The compiler and kernels behind `Program`.

A circuit goes through `lowering`, `stages`, `fusion` (with `frame`) and `encoding`. The result is
run by `kernels`, which is built on `passes`, `butterflies` and `lanes`. `products` multiplies the
matrices of states that are too large for a tile.
"""
