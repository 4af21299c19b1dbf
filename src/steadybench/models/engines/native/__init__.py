"""The engine `native`: the decoder with CPU kernels of its own behind `jax.ffi`."""
