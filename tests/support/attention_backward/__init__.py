"""Cases and checks for the backward pass, built on those of attention."""
