"""Sign symmetry (Liao, Leibo and Poggio 2016; Xiao et al. 2019).

The backward pass has the sign of each forward weight, but not its magnitude:

    delta of each source += c · sign(W)ᵀ · error

Each layer's c is fixed: the mean magnitude of weights drawn like its initial ones.
"""

import jax.numpy as jnp

from jaxnn.rules.fa import Rule

sign = Rule("sign", lambda w, feedback: jnp.sign(w) * abs(feedback).mean())
