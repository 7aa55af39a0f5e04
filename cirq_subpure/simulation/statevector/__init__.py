"""The compiler and kernels behind `Program`.

A circuit goes through `gates`, `segments`, `fusion` (with `frame`) and `bytecode`. `batches` runs
the result on `kernels`, which are built on `transfers`, `passes`, `butterflies` and `lanes`.

`purity` chooses how to take a mean purity's gradient. It uses `purity_kernels`, `lane_products`
and `spans` for states that fit a tile, and `reduced_states` and `products` for larger ones.
"""
