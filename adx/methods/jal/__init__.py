"""JAL: a lightweight CNN whose input gradients are penalized according to the Jacobian."""
