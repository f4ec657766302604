"""PopART's private bindings are out of scope. This module is here to say so."""

raise ImportError("popart._internal, the bindings of PopART's C++ IR, is out of scope for Abele")
