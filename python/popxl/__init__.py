"""PopXL is out of scope. This package is here to say so."""

raise ImportError("PopXL is out of scope for Abele; build the model with popart.Builder instead")
